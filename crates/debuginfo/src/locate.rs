//! Finds the files that hold a program's debug information, where debuggers look for them.

use crate::file::File;
use crate::new_section::NewSection;
use memmap2::Mmap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const LINK_SECTION: &str = ".gnu_debuglink";
const SHARED_LINK_SECTION: &str = ".gnu_debugaltlink";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

pub struct Found {
    pub path: PathBuf,
    pub bytes: Mmap,
}

pub(crate) fn map(path: &Path) -> Option<Mmap> {
    // Opening a pipe would wait for a writer.
    let file = path.is_file().then(|| std::fs::File::open(path).ok())??;
    // SAFETY: as with the program itself, tools replace these files rather than change them in place.
    unsafe { Mmap::map(&file) }.ok()
}

pub fn checksum(bytes: &[u8]) -> u32 {
    zlib_rs::crc32::crc32(0, bytes)
}

/// The name and the checksum of the debug file that a program links to.
pub fn link<'a>(program: &File<'a>) -> Option<(&'a Path, u32)> {
    let (name, sum) = program.section(LINK_SECTION)?.bytes.split_last_chunk()?;
    Some((Path::new(OsStr::from_bytes(name.split(|&byte| byte == 0).next()?)), u32::from_le_bytes(*sum)))
}

/// The separate debug file of the program at `path`. `folders` are searched before the system's.
pub fn debug_file(program: &File, path: &Path, folders: &[PathBuf]) -> Option<Found> {
    let folders = || folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)]);
    let (id, link) = (program.build_id().filter(|id| id.len() > 1), link(program));
    let mut places = Vec::new();
    if let Some(id) = id {
        let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!(".build-id/{}/{}.debug", &digits[..2], &digits[2..]);
        places.extend(folders().map(|folder| folder.join(&name)));
    }
    if let Some((name, _)) = link {
        let real = path.canonicalize().ok()?;
        let own = real.parent()?;
        places.extend([path.with_file_name(name), own.join(name), own.join(".debug").join(name)]);
        let within = own.strip_prefix("/").ok()?;
        places.extend(folders().flat_map(|folder| [folder.join(within).join(name), folder.join(name)]));
    }
    places.into_iter().find_map(|path| {
        let bytes = map(&path)?;
        let file = File::parse(&bytes).filter(File::has_dwarf)?;
        let belongs = match id.zip(file.build_id()) {
            Some((wanted, found)) => wanted == found,
            None => link.is_some_and(|link| link.1 == checksum(&bytes)),
        };
        belongs.then_some(Found { path, bytes })
    })
}

/// `dwz` moves what several debug files share into another, and links to it. Returns a link that holds from
/// any folder, if the file's own does not.
pub fn shared_link(file: &File, path: &Path) -> Option<NewSection<'static>> {
    let link = file.section(SHARED_LINK_SECTION).filter(|link| !link.bytes.starts_with(b"/"))?;
    let folder = path.canonicalize().ok()?.with_file_name("");
    Some(NewSection::plain(SHARED_LINK_SECTION, Some([folder.as_os_str().as_bytes(), link.bytes].concat())))
}

/// The `.dwp` file of the first of `programs` that has one.
pub fn package<'p>(programs: impl IntoIterator<Item = &'p Path>) -> Option<Found> {
    let names = programs.into_iter().flat_map(|path| [Some(path.to_path_buf()), path.canonicalize().ok()]).flatten();
    names.map(|name| name.with_added_extension("dwp")).find_map(|path| Some(Found { bytes: map(&path)?, path }))
}
