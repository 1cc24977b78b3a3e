//! Tallies the samples of a command by file, and picks the files that may be worth optimizing.

use hotcold_profile::Sample;
use hotcold_sample::Subject;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// With fewer samples than this, a measured share of 2% is mostly chance.
const ENOUGH_SAMPLES: u64 = 500;

/// Samples of the program counter in user code, over all of a command's processes.
#[derive(Default)]
pub struct SampleTally {
    /// A file whose code was mapped is here even without samples.
    pub files: BTreeMap<PathBuf, u64>,
    /// All samples, including those in code that belongs to no file, such as a JIT's.
    pub samples: u64,
    /// For each file, the samples at each of its offsets.
    pub offsets: BTreeMap<PathBuf, BTreeMap<u64, u64>>,
}

impl SampleTally {
    pub fn is_conclusive(&self) -> bool {
        self.samples >= ENOUGH_SAMPLES
    }

    pub fn add(&mut self, file: &Path, offset: u64, count: u64) {
        *self.offsets.entry(file.into()).or_default().entry(offset).or_default() += count;
    }

    /// The samples that fell into the file at `path`, by address. `bytes` is that file's contents.
    pub fn samples_in(&self, path: &Path, bytes: &[u8]) -> Vec<Sample> {
        let Some((offsets, subject)) = self.offsets.get(path).zip(Subject::parse(bytes).ok()) else { return vec![] };
        offsets
            .iter()
            .filter_map(|(&offset, &count)| Some(Sample { at: subject.address(offset)?.in_input(), count }))
            .collect()
    }

    /// The files that take at least `least` of the time, with their shares, the largest first. After a
    /// short run, these are all the files that the few samples cannot rule out. The C library and the
    /// loader are the exception: every program maps them, so they need samples that prove their share.
    pub fn candidates(&self, least: f64) -> Vec<(PathBuf, f64)> {
        let may_matter = |path: &Path, samples: f64| {
            let doubt = if self.is_conclusive() { 0.0 } else { doubt(samples) };
            samples + if is_c_runtime(path) { -doubt } else { doubt } >= least * self.samples as f64
        };
        let files = self.files.iter().filter(|(path, samples)| may_matter(path, **samples as f64));
        let mut files: Vec<_> =
            files.map(|(path, &samples)| (path.clone(), samples as f64 / self.samples.max(1) as f64)).collect();
        files.sort_by(|one, other| other.1.total_cmp(&one.1));
        files
    }

    /// If some files got `share` of the samples, an upper bound on the true share of all the others.
    pub fn most_outside(&self, share: f64) -> f64 {
        let others = (1.0 - share).max(0.0) * self.samples as f64;
        ((others + doubt(others)) / self.samples.max(1) as f64).min(1.0)
    }
}

/// About how far a Poisson count can lie from its mean, at 97.5%.
fn doubt(samples: f64) -> f64 {
    2.0 * samples.sqrt() + 4.0
}

fn is_c_runtime(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libc.so", "libc-2.", "ld-linux", "ld-2.", "ld-musl"].iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::SampleTally;

    #[test]
    fn the_fewer_the_samples_the_more_files_are_candidates() {
        let candidates = |samples: [u64; 3]| {
            let files = ["idle", "minor", "major"].map(Into::into).into_iter().zip(samples).collect();
            let found = SampleTally { files, samples: samples.iter().sum(), ..SampleTally::default() }.candidates(0.02);
            found.iter().map(|(path, _)| path.display().to_string()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(candidates([0, 0, 0]), "idle major minor");
        assert_eq!(candidates([0, 3, 297]), "major minor");
        assert_eq!(candidates([0, 10, 990]), "major");
        assert_eq!(candidates([0, 30, 970]), "major minor");
    }

    #[test]
    fn the_c_library_is_a_candidate_only_on_evidence() {
        let is_candidate = |own: u64, samples: u64| {
            !SampleTally { files: [("/lib/libc.so.6".into(), own)].into(), samples, ..SampleTally::default() }
                .candidates(0.02)
                .is_empty()
        };
        assert!(!is_candidate(0, 0) && !is_candidate(3, 5) && !is_candidate(10, 1000));
        assert!(is_candidate(15, 20) && is_candidate(20, 1000));
    }
}
