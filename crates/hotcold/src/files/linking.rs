//! Reads a file's dynamic linking information, and predicts what the loader and `ldconfig` will do with a copy of it.

use super::destination::is_same_file;
use super::input::{Input, named};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// `ldconfig` looks in these whatever its configuration says.
const TRUSTED_FOLDERS: [&str; 4] = ["/lib", "/usr/lib", "/lib64", "/usr/lib64"];

/// What a file's headers tell the loader.
#[derive(Default)]
pub struct LinkInfo<'a> {
    pub is_relocatable: bool,
    pub is_program: bool,
    pub entry: u64,
    pub first_address: u64,
    pub has_init: bool,
    pub interpreter: Option<&'a Path>,
    pub soname: Option<&'a OsStr>,
    pub needed: Vec<&'a OsStr>,
    search_path: Option<&'a OsStr>,
}

impl<'a> LinkInfo<'a> {
    pub fn of(file: &'a [u8]) -> Option<Self> {
        let header = FileHeader64::<LE>::parse(file).ok()?;
        let segments = header.program_headers(LE, file).ok()?;
        let interpreter = segments.iter().find_map(|segment| segment.interpreter(LE, file).ok()?);
        let is_relocatable = header.e_type(LE) == elf::ET_DYN;
        let mut linking = Self {
            is_relocatable,
            is_program: !is_relocatable || interpreter.is_some(),
            entry: header.e_entry(LE),
            first_address: segments.iter().find(|segment| segment.p_type(LE) == elf::PT_LOAD)?.p_vaddr(LE),
            interpreter: interpreter.map(|path| OsStr::from_bytes(path).as_ref()),
            ..Self::default()
        };
        let sections = header.sections(LE, file).ok()?;
        let Some((entries, link)) = sections.dynamic(LE, file).ok()? else { return Some(linking) };
        let strings = sections.strings(LE, file, link).ok()?;
        for entry in entries {
            let text = || entry.string(LE, strings).ok().map(OsStr::from_bytes);
            match entry.d_tag(LE) {
                elf::DT_NEEDED => linking.needed.extend(text()),
                elf::DT_SONAME => linking.soname = text(),
                elf::DT_RUNPATH => linking.search_path = text(),
                elf::DT_RPATH => linking.search_path = linking.search_path.or(text()),
                elf::DT_INIT => linking.has_init = true,
                elf::DT_FLAGS_1 => linking.is_program |= entry.d_val(LE) & elf::DF_1_PIE.0 != 0,
                _ => {}
            }
        }
        Some(linking)
    }

    /// Where the file's RUNPATH or RPATH finds `library`, supposing that the file lies in `folder`.
    fn find(&self, library: &OsStr, folder: &Path) -> Option<PathBuf> {
        let expand = |path: &[u8]| -> PathBuf {
            match path.strip_prefix(b"$ORIGIN").or(path.strip_prefix(b"${ORIGIN}")) {
                Some(rest) => OsString::from_vec([folder.as_os_str().as_bytes(), rest].concat()).into(),
                None => OsStr::from_bytes(path).into(),
            }
        };
        if library.as_bytes().contains(&b'/') {
            return Some(expand(library.as_bytes())).filter(|path| path.exists());
        }
        let folders = self.search_path?.as_bytes().split(|&byte| byte == b':');
        folders.map(|folder| expand(folder).join(library)).find(|path| path.exists())
    }
}

/// A warning, if `output` would not get the libraries that `input` finds through `$ORIGIN`.
pub fn lost_libraries(input: &Input, output: &Path) -> Option<String> {
    let (linking, original) = (LinkInfo::of(&input.bytes)?, input.path.canonicalize().ok()?);
    let (home, away) = (original.parent()?, output.parent()?);
    let is_lost = |library: &&&OsStr| {
        let found = linking.find(library, away);
        linking.find(library, home).is_some_and(|wanted| found.is_none_or(|found| !is_same_file(&found, &wanted)))
    };
    let lost: Vec<_> = linking.needed.iter().filter(is_lost).map(|library| library.to_string_lossy()).collect();
    (!lost.is_empty()).then(|| {
        let (output, lost, input) = (named(output), lost.join(", "), named(&input.path));
        format!(
            "from where it is, {output} will not find the {lost} that {input} finds through $ORIGIN; move it to {}",
            named(home)
        )
    })
}

/// The link that `ldconfig` could point at `output`, and so give it to all the library's users. In each
/// folder it links a soname to the last of the files that have it and are named like a library.
pub fn link_at_risk(input: &Input, output: &Path) -> Option<PathBuf> {
    let name = output.file_name()?.to_string_lossy();
    let is_library_name = (name.starts_with("lib") || name.starts_with("ld-")) && name.contains(".so");
    let link = output.with_file_name(LinkInfo::of(&input.bytes).filter(|_| is_library_name)?.soname?);
    let is_at_risk = match link.symlink_metadata() {
        _ if link == output => false,
        Ok(entry) => entry.is_symlink() && link.exists() && !is_same_file(&link, output),
        Err(_) => {
            let (mut folders, folder) = (TRUSTED_FOLDERS.map(PathBuf::from).to_vec(), output.parent()?);
            add_configured_folders(Path::new("/etc/ld.so.conf"), &mut folders, 4);
            folders.iter().any(|searched| is_same_file(searched, folder))
        }
    };
    is_at_risk.then_some(link)
}

/// A line is a folder, or `include` and patterns of further files.
fn add_configured_folders(configuration: &Path, folders: &mut Vec<PathBuf>, depth: u8) {
    for line in fs::read_to_string(configuration).unwrap_or_default().lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        let Some(patterns) = line.strip_prefix("include ").filter(|_| depth > 0) else {
            folders.extend(line.starts_with('/').then(|| line.into()));
            continue;
        };
        for pattern in patterns.split_whitespace().map(|pattern| configuration.with_file_name("").join(pattern)) {
            let wanted = pattern.file_name().unwrap_or_default().to_string_lossy();
            let (start, end) = wanted.split_once('*').unwrap_or((&wanted, &wanted));
            for entry in pattern.with_file_name("").read_dir().into_iter().flatten().flatten() {
                if entry.file_name().to_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end)) {
                    add_configured_folders(&entry.path(), folders, depth - 1);
                }
            }
        }
    }
}

#[test]
fn included_files_add_to_the_folders_of_ldconfig() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("main", "# comment\r\n/first # comment\r\n\r\ninclude *.conf\r\n");
    write("a.conf", "/second\n");
    write("a.disabled", "/third\n");
    let mut folders = Vec::new();
    add_configured_folders(&folder.path().join("main"), &mut folders, 4);
    assert_eq!(folders, ["/first", "/second"].map(PathBuf::from));
}
