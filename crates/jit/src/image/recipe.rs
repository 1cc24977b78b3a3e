//! What an image is made from, and its key in the cache.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3Default;

use crate::cache::identity;
use crate::input::Input;
use crate::libraries::Library;
use crate::options::Settings;

/// All but the IR that decides what an image is.
pub struct Recipe {
    pub settings: Settings,
    pub libraries: Vec<Library>,
    pub interpreter: PathBuf,
    /// The path of this executable, and its [`crate::program::Program::compiler`].
    pub compiler: (PathBuf, u128),
}

impl Recipe {
    /// A hash of all that an image and its code depend on.
    pub fn key(&self, modules: &[Input]) -> u128 {
        let libraries = self.libraries.iter().map(|library| {
            let path = library.path.as_deref().unwrap_or(Path::new(""));
            // A copy may keep all else of the file that it overwrites, as where builds fix the time.
            let changed = path.metadata().map(|file| (file.ctime(), file.ctime_nsec())).ok();
            (path.as_os_str(), identity(path), changed, library.is_required)
        });
        let sizes: Vec<usize> = modules.iter().map(|module| module.bytes.len()).collect();
        let processor = hotcold_ir::host_processor().each_ref().map(|text| text.as_bytes());
        let compiler = (self.compiler.0.as_os_str(), self.compiler.1, self.interpreter.as_os_str());
        let facts = (&self.settings, libraries.collect::<Vec<_>>(), compiler, processor, sizes);
        let mut hash = Xxh3Default::new();
        hash.update(&postcard::to_stdvec(&facts).expect("these are plain values"));
        modules.iter().for_each(|module| hash.update(&module.bytes));
        hash.digest128()
    }
}
