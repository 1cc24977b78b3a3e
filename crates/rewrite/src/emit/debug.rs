//! Tells `hotcold_debuginfo` what was copied, and puts its results where the input had its own.

use super::chunk::{Place, Source};
use super::elf::sections::NewSection;
use super::elf::symbols::{self, Names, Symbols};
use super::linker::Linker;
use super::mini_debug::symbol_table;
use super::program::{fragments, in_parallel};
use hotcold_binary::analysis::RegionId;
use hotcold_binary::elf::{Elf, LE};
use hotcold_debuginfo::locate::{self, Found, LINK_SECTION};
use hotcold_debuginfo::{Extended, File, Function, Job, Kind, Run, Span, mini, separate};
use hotcold_ids::{Address, AddressRange, InputAddr, Space, within};
use hotcold_profile::origins::{self, OriginKind};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct DebugOptions {
    /// Copy the debug information as it is.
    pub keep_old: bool,
    /// Without its path, no other file is read.
    pub input: Option<PathBuf>,
    /// Without its path, it gets no companions.
    pub output: Option<PathBuf>,
    /// Searched for a separate debug file before the system's folder.
    pub folders: Vec<PathBuf>,
}

/// What became of the debug information.
#[derive(Default)]
pub struct DebugInfo {
    /// How many copies it describes.
    pub functions: usize,
    /// What was left out.
    pub notes: Vec<String>,
    pub companions: Vec<Companion>,
}

/// A file that belongs beside the output.
pub struct Companion {
    pub path: PathBuf,
    pub contents: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// The input's counterpart.
    pub source: PathBuf,
}

/// The work on one output, before and after its image is written.
#[derive(Default)]
pub struct Debugging {
    info: DebugInfo,
    /// The input's separate debug file, and the path of the output's.
    separate: Option<(Found, PathBuf)>,
    package: Option<Found>,
}

/// Whether the file itself has debug information, for which its copies need their origins.
pub fn has_debug_information(elf: &Elf) -> bool {
    File::parse(elf.data).is_some_and(|file| file.describes_code())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn span<S: Space>(range: &Range<Address<S>>) -> Span {
    Span::from(range.start.into()..range.end.into())
}

impl Linker<'_, '_> {
    fn debug_symbols<'n>(&self, names: &Names<'_, 'n>) -> Symbols<'n> {
        let mut symbols = symbols::extend_table(names, self.fragments());
        symbols.repeat_aliases(|old| self.copy_of(old));
        symbols
    }

    fn debug_functions<'n>(&self, names: &Names<'_, 'n>) -> Vec<Function<'n>> {
        let (binary, elf) = (self.binary, &self.binary.elf);
        let runs = origins::decode(self.origins());
        let instruction = |at: InputAddr| span(&(at..at + elf.arch.instruction_bytes(elf.bytes_at(at))));
        let run = |origins::Run { new, origin }: &origins::Run| {
            let (kind, old) = match origin.kind {
                OriginKind::Copied => (Kind::Copied, span(&origin.old.spanning(new.size()))),
                OriginKind::Replaced => (Kind::Replaced, instruction(origin.old)),
                OriginKind::Added => (Kind::Added, span(&origin.old.byte())),
            };
            Run { new: span(new), old, kind, inlined_at: origin.inlined_at.map(instruction) }
        };
        let without_copy = |id: RegionId| {
            let old: Vec<_> =
                [id].into_iter().chain(binary.cold_parts(id)).map(|part| span(&binary.regions.range(part))).collect();
            let name = names.at(binary.regions.range(id).start);
            Function {
                name,
                new_entry: old[0].start,
                old,
                fragments: Vec::new(),
                runs: Vec::new(),
                forwards: Vec::new(),
                has_unwind_table: false,
            }
        };
        let copies = in_parallel(&self.units).filter_map(|(unit, function)| {
            let Source::Function(entry) = function.source else { return None };
            let id = binary.regions.starting_at(entry)?;
            let fragments = fragments(function)
                .map(|(id, chunk)| self.layout.chunk_address(unit, id).spanning(chunk.contents.bytes.len()));
            let mut fragments: Vec<_> = fragments.filter(|fragment| !fragment.is_empty()).collect();
            fragments.sort_unstable_by_key(|fragment| fragment.start);
            let runs = fragments.iter().flat_map(|fragment| within(&runs, fragment.clone(), |run| run.new.start));
            let forward = |&(jump, _): &(InputAddr, Place)| {
                let abi = elf.abi();
                let marker = jump.saturating_sub(abi.landing_marker.len() as u32);
                let is_marked = elf.bytes_at(marker).starts_with(abi.landing_marker) && self.has_copy(marker);
                u64::from(if is_marked { marker } else { jump })..u64::from(jump + abi.forwarding_bytes())
            };
            Some(Function {
                new_entry: self.copy_of(entry).into(),
                runs: runs.map(run).collect(),
                fragments: fragments.iter().map(span).collect(),
                forwards: function.forwards.iter().map(forward).collect(),
                has_unwind_table: !function.fdes.is_empty(),
                ..without_copy(id)
            })
        });
        let inlined = runs.iter().filter(|run| run.origin.inlined_at.is_some() && run.origin.kind != OriginKind::Added);
        let mut staying: BTreeSet<_> = inlined.filter_map(|run| binary.function_at(run.origin.old)).collect();
        staying.retain(|&id| !self.has_copy(binary.regions.range(id).start));
        copies.chain(staying.into_par_iter().map(without_copy)).collect()
    }
}

impl Debugging {
    /// Returns the sections that change in the output itself.
    pub(super) fn begin<'a>(
        linker: &Linker<'_, 'a>,
        options: &DebugOptions,
        symbols: &mut Symbols<'a>,
    ) -> (Self, Vec<NewSection<'a>>) {
        let (elf, mut this) = (&linker.binary.elf, Self::default());
        let Some(program) = File::parse(elf.data).filter(|_| !options.keep_old) else { return (this, Vec::new()) };
        let mut sections = Vec::new();
        if program.describes_code() {
            let names = Names::of_table(elf.name_table());
            sections = this.extend(linker, options, &program, &names).sections;
            if this.info.functions > 0 {
                *symbols = linker.debug_symbols(&names);
            }
        }
        if let Some((input, output)) = options.input.as_ref().zip(options.output.as_ref())
            && !program.has_dwarf()
        {
            this.find_separate(&program, input, output, &options.folders);
        }
        if this.separate.is_some() {
            // Symbolizers would prefer a function's address, as its name, to the true name in the debug file.
            let names = Names::of_input(linker.binary);
            *symbols = symbols::extend_table(&names, linker.fragments().filter(|part| names.of(part.source).is_some()));
        }
        if program.section(mini::SECTION).is_some() {
            match linker.mini_debug_info(&program, this.has_lines()) {
                Some((contents, all)) => {
                    sections.push(hotcold_debuginfo::NewSection::plain(mini::SECTION, Some(contents)));
                    if elf.symbols.section.is_none() && this.separate.is_none() {
                        *symbols = all;
                    }
                }
                None => this.info.notes.push(format!("{} is damaged, so it names only old code", mini::SECTION)),
            }
        }
        // A link to the old debug file would let a debugger take it for the output's.
        let link = this.separate.as_ref().map(|(_, path)| separate::link_to(path));
        sections.push(hotcold_debuginfo::NewSection::plain(LINK_SECTION, link));
        (this, sections.into_iter().map(NewSection::from).collect())
    }

    fn find_separate(&mut self, program: &File, input: &Path, output: &Path, folders: &[PathBuf]) {
        if let Some(found) = locate::debug_file(program, input, folders) {
            // An input that was renamed to make way for the output still has its debug file under the old name.
            let usual = output.with_added_extension("debug");
            let is_taken = is_same_file(&usual, &found.path) || is_same_file(&usual, input);
            self.separate = Some((found, if is_taken { output.with_added_extension("hotcold.debug") } else { usual }));
        } else if let Some((name, _)) = locate::link(program) {
            // Nearly every program of a distribution links to a file that is not installed; Debian's are named by id.
            let is_id = name
                .file_stem()
                .is_some_and(|stem| stem.len() > 30 && stem.as_bytes().iter().all(u8::is_ascii_hexdigit));
            let is_installed = input.canonicalize().is_ok_and(|path| path.starts_with("/usr"));
            if !folders.is_empty() || !is_id && !is_installed {
                self.info
                    .notes
                    .push(format!("its debug file {name:?} was not found; name its folder with --debug-dir"));
            }
        }
    }

    fn extend<'f>(&mut self, linker: &Linker, options: &DebugOptions, file: &File<'f>, names: &Names) -> Extended<'f> {
        self.package = locate::package(options.input.iter().chain(&options.output).map(PathBuf::as_path));
        let code = &linker.binary.elf.code;
        let job = Job {
            old_code: code.start.into()..code.end.into(),
            functions: &linker.debug_functions(names),
            package: self.package.as_ref().map(|package| &package.bytes[..]),
            folder: options.input.as_deref().and_then(Path::parent),
        };
        let mut extended = hotcold_debuginfo::extend(file, &job);
        (self.info.functions, self.info.notes) = (extended.functions, std::mem::take(&mut extended.notes));
        extended
    }

    pub(super) fn has_lines(&self) -> bool {
        self.info.functions > 0 || self.separate.is_some()
    }

    /// Makes the companions, and completes the image's link to its debug file.
    pub(super) fn finish(mut self, linker: &Linker, options: &DebugOptions, image: &mut [u8]) -> DebugInfo {
        if let Some((found, path)) = self.separate.take() {
            match self.debug_file(linker, options, &found, image) {
                Some(contents) => {
                    self.info.companions.push(Companion { path, contents: Box::new(contents), source: found.path })
                }
                None => self.info.notes.push(format!("{:?} is damaged, so the output has no debug file", found.path)),
            }
        }
        // The old code's split units are looked for under the output's name.
        if let Some((Found { path: source, bytes }, output)) = self.package.zip(options.output.as_ref()) {
            let path = output.with_added_extension("dwp");
            if !is_same_file(&path, &source) {
                self.info.companions.push(Companion { path, contents: Box::new(bytes), source });
            }
        }
        self.info
    }

    fn debug_file(
        &mut self,
        linker: &Linker,
        options: &DebugOptions,
        found: &Found,
        image: &mut [u8],
    ) -> Option<Vec<u8>> {
        let file = File::parse(&found.bytes)?;
        let names = Names::of_table(symbol_table(&file).unwrap_or_else(|| linker.binary.elf.name_table()));
        let mut sections = self.extend(linker, options, &file, &names).sections;
        sections.extend(locate::shared_link(&file, &found.path));
        let symbols = linker.debug_symbols(&names);
        let contents = separate::debug_file(image, &file, &sections, symbols.for_debug_file())?;

        let link = *File::parse(image)?.section(LINK_SECTION)?.header;
        let end = (link.sh_offset.get(LE) + link.sh_size.get(LE)) as usize;
        image[end - 4..end].copy_from_slice(&locate::checksum(&contents).to_le_bytes());
        Some(contents)
    }
}
