//! Gives every chunk its address, and then fills the output from many threads.

mod debug;
mod layout;
mod manifest;
mod mini_debug;
pub mod names;
mod uses;

use crate::body::Note;
use crate::chunk::{Area, Assembled, Chunk, Place, Target};
use crate::elf::code_names::Tables;
use crate::elf::edit::Editor;
use crate::elf::room::PAGE_BYTES;
use crate::elf::sections::{NewSection, Sections};
use crate::elf::write::Output;
use crate::elf::{loader, probes, symbols};
use crate::error::Result;
use crate::origins;
use crate::survey::{Survey, within};
use crate::unwind::encode::{self, COMMON_POINTER_OFFSET};
use crate::x86_64::encode::{JUMP, JUMP_BYTES, TRAP};
use crate::x86_64::runtime::Routine;
use crate::{Address, SECTION_PREFIX};
use debug::Debugging;
pub use debug::{Companion, DebugInfo, DebugOptions, has_debug_information};
use hotcold_profile::{CODE_CHANGED_WORD, Fingerprint};
pub use layout::Layout;
use rayon::prelude::*;
use std::ops::Range;

/// The bytes of an output file.
pub type Image = memmap2::MmapMut;

#[derive(Default)]
pub struct Program {
    /// In the order in which they are placed. With `counting`, the routines come first.
    pub functions: Vec<Assembled>,
    pub counting: Option<Counting>,
    /// Given if the output is to hold its origins.
    pub input: Option<Fingerprint>,
    pub branches: Vec<Branch>,
}

/// A call or a long jump in old code, which is made to lead straight to a copy.
pub struct Branch {
    /// The start of the block that it is in.
    pub block: Address,
    pub instruction: Range<Address>,
    pub to: Address,
}

pub struct Counting {
    pub bytes: u32,
    pub hooks_init: bool,
}

struct Linker<'l, 'a> {
    survey: &'l Survey<'a>,
    program: &'l Program,
    layout: Layout,
    /// Old addresses and those of their copies, sorted.
    entrances: Vec<(Address, Address)>,
    /// Each forwarding jump, sorted.
    forwards: Vec<(Address, [u8; 5])>,
}

pub fn link(survey: &Survey, program: &Program, debug: &DebugOptions) -> Result<(Image, DebugInfo)> {
    let layout = Layout::new(survey, program)?;
    let entrances = program.functions.iter().enumerate().flat_map(|(index, function)| {
        let layout = &layout;
        function.entrances.iter().map(move |&(old, place)| (old, layout.address(index, place)))
    });
    let mut entrances: Vec<_> = entrances.collect();
    entrances.par_sort_unstable();
    let jumps = program.functions.iter().enumerate().flat_map(|(index, function)| {
        let layout = &layout;
        function.forwards.iter().map(move |&(at, place)| {
            let [a, b, c, d] = layout.address(index, place).wrapping_sub(at + JUMP_BYTES).to_le_bytes();
            (at, [JUMP, a, b, c, d])
        })
    });
    let mut forwards: Vec<_> = jumps.collect();
    forwards.par_sort_unstable();
    let linker = Linker { survey, program, layout, entrances, forwards };

    let (mut symbols, manifest) =
        rayon::join(|| symbols::extend(survey, linker.fragments()), || manifest::write(&linker));
    let mut unloaded = vec![NewSection::unloaded(format!("{SECTION_PREFIX}.manifest"), manifest)];
    unloaded.extend(linker.origins().map(|section| NewSection::unloaded(origins::SECTION.into(), section)));
    unloaded.extend(linker.probe_notes());
    let (debugging, debug_sections) = Debugging::begin(&linker, debug, &mut symbols);
    unloaded.extend(debug_sections);
    // Valgrind looks for lines only within `.text`, and most frames are now in new code.
    let mut sections = linker.layout.sections(&survey.elf, debugging.has_lines());
    sections.extend(unloaded);
    let fill = |sections: &Sections, image: &mut [u8]| {
        linker.write_new(image);
        linker.write_names(sections, image);
        linker.write_simple_frames(image);
    };
    let output = Output::new(&survey.elf, &linker.layout.segments, sections, symbols);
    let mut image = output.write(|editor| linker.edit_old(editor), fill)?;
    let debug_info = debugging.finish(&linker, debug, &mut image);
    Ok((image, debug_info))
}

impl Linker<'_, '_> {
    fn copy_of(&self, old: Address) -> Address {
        self.entrances.binary_search_by_key(&old, |pair| pair.0).map_or(old, |index| self.entrances[index].1)
    }

    fn old_bytes(&self, address: Address) -> u32 {
        let mut bytes: [u8; 4] = self.survey.elf.read(address).unwrap_or_default();
        for (start, jump) in within(&self.forwards, address - (JUMP_BYTES - 1)..address + 4, |forward| forward.0) {
            for (at, &byte) in (*start..).zip(jump) {
                bytes.get_mut(at.wrapping_sub(address) as usize).into_iter().for_each(|old| *old = byte);
            }
        }
        u32::from_le_bytes(bytes)
    }

    fn resolve(&self, function: usize, target: Target) -> Address {
        let word = |word: u32| self.program.functions[function].first_word + word;
        match target {
            Target::Chunk(chunk) => self.layout.address(function, Place { chunk, offset: 0 }),
            Target::Code(old) => self.copy_of(old),
            Target::Fixed(address) => address,
            Target::Word(number) => self.layout.segments.counters.start + 8 * word(number),
            Target::WordNumber(number) => word(number),
            Target::OldBytes(address) => self.old_bytes(address),
            Target::CodeChanged => self.layout.segments.counters.start + 8 * CODE_CHANGED_WORD,
            Target::CodeChangedNumber => CODE_CHANGED_WORD,
            Target::Routine(routine) => self.layout.address(0, Place { chunk: 0, offset: routine.offset() }),
            Target::Piece(_) | Target::Table(_) => unreachable!("assembly replaces these by chunks"),
        }
    }

    fn write_chunk(&self, function: usize, chunk: &Chunk, address: Address, out: &mut [u8]) {
        let (bytes, padding) = out.split_at_mut(chunk.bytes.len());
        bytes.copy_from_slice(&chunk.bytes);
        padding.fill(if chunk.area.is_code() { TRAP } else { 0 });
        for fixup in &chunk.fixups {
            let origin = if fixup.relative { address + fixup.at } else { 0 };
            let value = self.resolve(function, fixup.target).wrapping_add_signed(fixup.addend).wrapping_sub(origin);
            bytes[fixup.at as usize..][..4].copy_from_slice(&value.to_le_bytes());
        }
    }

    fn write_new(&self, image: &mut [u8]) {
        let (layout, frames) = (&self.layout, &self.survey.frames);
        let offset = |address| layout.segments.offset_of(address);
        let mut slices = Vec::with_capacity(layout.placed.len());
        let (mut rest, mut consumed) = (&mut *image, 0);
        for placed in &layout.placed {
            let (out, after) = rest[offset(placed.range.start) - consumed..].split_at_mut(placed.range.len());
            (rest, consumed) = (after, offset(placed.range.start) + placed.range.len());
            slices.push((placed, out));
        }
        slices.into_par_iter().for_each(|(placed, out)| {
            let function = placed.function as usize;
            self.write_chunk(
                function,
                &self.program.functions[function].chunks[placed.chunk as usize],
                placed.range.start,
                out,
            );
        });

        frames.copy_to(&mut image[offset(layout.frames.start)..][..frames.bytes.len()], layout.frames.start);
        for (_, chunk, address) in &layout.commons {
            self.write_chunk(0, chunk, *address, &mut image[offset(*address)..][..chunk.bytes.len()]);
        }
        let mut index: Vec<_> =
            frames.described.iter().map(|(code, at)| (code.start, layout.frames.start + at)).collect();
        for (number, function) in self.program.functions.iter().enumerate() {
            for (chunk, &place) in (0..).zip(&function.descriptions) {
                let description = layout.address(number, place);
                let field = description + COMMON_POINTER_OFFSET;
                image[offset(field)..][..4]
                    .copy_from_slice(&(field - layout.common(function.personality)).to_le_bytes());
                index.push((layout.address(number, Place { chunk, offset: 0 }), description));
            }
        }
        index.par_sort_unstable();
        let place = &layout.segments.frame_index;
        encode::write_index(&mut image[offset(place.start)..][..place.len()], place.start, layout.frames.start, &index);
    }

    fn write_names(&self, sections: &Sections, image: &mut [u8]) {
        let (layout, segments) = (&self.layout, &self.layout.segments);
        let Some(tables) = Tables::of(&self.survey.elf, layout.names.len()) else { return };
        let place = |name: &names::Name| {
            let start = layout.address(name.function, name.start);
            (start..start + name.size, name.symbol)
        };
        let mut names: Vec<_> = layout.names.iter().map(place).collect();
        names.par_sort_unstable_by_key(|name| name.0.start);
        let offset_of = |table: &crate::elf::Section| {
            segments.offset_of(segments.displacement_of(table.address.into()).unwrap_or(table.address))
        };
        let section_at = |address: Address| sections.section_at(address.into());
        tables.write(names.into_iter(), layout.frames.start, section_at, offset_of, image);
    }

    fn write_simple_frames(&self, image: &mut [u8]) {
        let Some(frames) = &self.layout.simple_frames else { return };
        let place = &self.layout.segments.simple_frames;
        let bytes = frames.bytes(place.start, |function, place| self.layout.address(function, place));
        image[self.layout.segments.offset_of(place.start)..][..place.len()].copy_from_slice(&bytes);
    }

    fn edit_old(&self, editor: &mut Editor) {
        let distance = |field: Address, to: Address| to.wrapping_sub(field + 4).to_le_bytes();
        self.forwards.iter().for_each(|(at, jump)| editor.put(*at, jump));
        for branch in &self.program.branches {
            let field = branch.instruction.end - 4;
            editor.put(field, &distance(field, self.copy_of(branch.to)));
        }
        for field in loader::mentions_of_end(&self.survey.elf) {
            editor.put(field, &distance(field, self.layout.segments.counters.end.next_multiple_of(PAGE_BYTES)));
        }
        if self.program.counting.as_ref().is_some_and(|counting| counting.hooks_init) {
            editor.set_dynamic(object::elf::DT_INIT, self.resolve(0, Target::Routine(Routine::Init)));
        }
    }

    fn fragments(&self) -> impl Iterator<Item = symbols::Fragment> {
        self.program.functions.iter().enumerate().flat_map(move |(index, function)| {
            (0..).zip(&function.chunks[..function.fragments]).map(move |(number, chunk)| symbols::Fragment {
                function: function.address,
                number,
                cold: chunk.area == Area::Cold,
                address: self.layout.address(index, Place { chunk: number, offset: 0 }),
                size: chunk.bytes.len() as u32,
            })
        })
    }

    /// The address and the encoded runs of each fragment that has them.
    fn runs(&self) -> impl Iterator<Item = (Address, &[u8])> {
        self.program.functions.iter().enumerate().flat_map(move |(index, function)| {
            (0..)
                .zip(&function.origins)
                .map(move |(chunk, runs)| (self.layout.address(index, Place { chunk, offset: 0 }), &runs[..]))
        })
    }

    fn origins(&self) -> Option<Vec<u8>> {
        Some(origins::section(self.program.input?, self.runs()))
    }

    fn notes(&self) -> impl Iterator<Item = (Address, Note)> {
        let functions = self.program.functions.iter().enumerate();
        functions.flat_map(move |(index, function)| {
            function.notes.iter().map(move |&(place, note)| (self.layout.address(index, place), note))
        })
    }

    fn probe_notes(&self) -> Option<NewSection<'static>> {
        let mut notes = self.survey.elf.section(probes::SECTION).filter(|section| !section.is_loaded())?.bytes.to_vec();
        for (address, note) in self.notes() {
            if let Note::TraceProbe(old) = note {
                within(&self.survey.probes, old..old + 1, |probe| probe.at)
                    .iter()
                    .for_each(|probe| probe.repeat_at(address, &mut notes));
            }
        }
        Some(NewSection::unloaded(probes::SECTION.into(), notes))
    }
}
