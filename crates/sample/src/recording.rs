//! What was sampled, by file and by offset in the file.

use hotcold_isa::SampledRegisters;
use rustc_hash::FxHashMap;
use std::path::PathBuf;

/// The first twenty bytes of a GNU build id, padded with zeros, as perf keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BuildId([u8; 20]);

impl BuildId {
    pub(crate) fn new(bytes: &[u8]) -> Option<Self> {
        let id = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        (id != [0; 20]).then_some(Self(id))
    }

    pub(crate) fn of<'a>(file: &impl object::Object<'a>) -> Option<Self> {
        Self::new(file.build_id().ok()??)
    }
}

impl std::fmt::Display for BuildId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let length = self.0.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).next_multiple_of(4));
        self.0[..length].iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

/// What tells one mapped file from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// As the sampled process saw it.
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    pub inode: Option<u64>,
}

/// What was seen in one file, over all processes.
pub struct MappedFile {
    pub identity: Identity,
    /// How many samples fell into it.
    pub samples: u64,
    /// These are by offset in the file. A branch has no end where that lies in another.
    pub(crate) points: FxHashMap<u64, u64>,
    /// A fair choice among the samples at each point.
    pub(crate) registers: FxHashMap<u64, Vec<SampledRegisters>>,
    pub(crate) branches: FxHashMap<(Option<u64>, Option<u64>), u64>,
    pub(crate) runs: FxHashMap<(u64, u64), u64>,
}

impl MappedFile {
    /// Each offset in the file at which samples fell, with their number.
    pub fn offsets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.points.iter().map(|(&offset, &count)| (offset, count))
    }
}

#[derive(Default)]
pub struct Recording {
    /// Every file that was mapped as code, the most sampled first.
    pub files: Vec<MappedFile>,
    /// All samples, with those in generated code and the like.
    pub samples: u64,
    /// Records that the kernel had no room for.
    pub lost: u64,
}
