//! Picks the samples of one file out of a recording, and makes a profile of them.

use crate::files::{Input, named};
use crate::ui::progress::note;
use anyhow::{Context, Result, anyhow};
use hotcold_profile::Profile;
use hotcold_sample::{MappedFile, Recording, Subject, perf_data};
use std::os::unix::fs::MetadataExt;

/// If no sample fell into the file, the error names this many files that did get samples.
const FILES_NAMED: usize = 3;

/// When the samples were taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    JustNow,
    /// Read from a `perf.data`. It may come from another machine, where the same paths led to other files.
    Earlier,
}

pub struct Sampled {
    pub profile: Profile,
    /// How many samples fell into the file.
    pub samples: u64,
}

pub fn read_perf_data(file: &[u8], input: &Input) -> Result<Profile> {
    let recording = perf_data::read(file)?;
    Ok(extract(&recording, input, &subject(input)?, Recorded::Earlier)?.profile)
}

pub fn subject(input: &Input) -> Result<Subject<'_>> {
    Subject::parse(&input.bytes).with_context(|| named(&input.path))
}

/// Takes the samples of `input`, of its copies, and of all that hotcold made of the same original.
pub fn extract(recording: &Recording, input: &Input, subject: &Subject, taken: Recorded) -> Result<Sampled> {
    let (mut profile, mut samples) = (Profile::new(subject.original), 0);
    let (resolved, inode) = (input.path.canonicalize()?, input.path.metadata()?.ino());
    let has_name = |mapped: &MappedFile| {
        [&input.path, &resolved].iter().any(|path| path.file_name() == mapped.identity.path.file_name())
    };
    let mut is_unverified = false;
    for mapped in &recording.files {
        let has_id = mapped.identity.build_id.is_some();
        let is_same = match has_id {
            true => mapped.identity.build_id == subject.build_id,
            false => taken == Recorded::JustNow && mapped.identity.inode == Some(inode),
        };
        let at_path = if is_same { None } else { Input::open(&mapped.identity.path).ok() };
        let relative = at_path.as_ref().and_then(|file| relative(file, mapped, input, subject));
        let is_namesake = !has_id && taken == Recorded::Earlier && has_name(mapped);
        let found = relative.as_ref().or((is_same || is_namesake).then_some(subject));
        if let Some(found) = found.filter(|found| found.could_be(mapped)) {
            found.add_to(&mut profile, mapped);
            samples += mapped.samples;
            is_unverified |= !has_id && taken == Recorded::Earlier;
        }
    }
    profile.normalize();
    if profile.is_empty() {
        return Err(absence(recording, input, subject, recording.files.iter().find(|mapped| has_name(mapped))));
    }
    if is_unverified {
        note(&format!("the samples have no build id, so only a name ties them to {}", named(&input.path)));
    }
    if recording.lost > recording.samples / 100 {
        note(&format!("the kernel dropped {} records; a lower frequency avoids that", recording.lost));
    }
    Ok(Sampled { profile, samples })
}

/// The file at the recorded path, if it can be the one that ran and has the same original.
fn relative<'f>(file: &'f Input, mapped: &MappedFile, input: &Input, subject: &Subject) -> Option<Subject<'f>> {
    let is_worth_parsing = file.bytes.len() == input.bytes.len() || Subject::is_optimized(&file.bytes);
    let other = is_worth_parsing.then(|| Subject::parse(&file.bytes))?.ok()?;
    let fits = mapped.identity.build_id.is_none_or(|id| Some(id) == other.build_id);
    (fits && other.original == subject.original).then_some(other)
}

fn absence(recording: &Recording, input: &Input, subject: &Subject, namesake: Option<&MappedFile>) -> anyhow::Error {
    let file = named(&input.path);
    if let Some(MappedFile { identity, samples: 1.., .. }) = namesake {
        let ids = identity.build_id.filter(|&id| Some(id) != subject.build_id).map(|id| {
            format!(" (build id {id}, not {})", subject.build_id.map_or("none".into(), |own| own.to_string()))
        });
        return anyhow!(
            "the samples are of another build than {file}: {}{}. Name it with --profile-of; if hotcold made it, \
             `hotcold merge --file` with it gives a profile of its original",
            named(&identity.path),
            ids.unwrap_or_default()
        );
    }
    let busiest = recording.files.iter().take(FILES_NAMED).filter(|mapped| mapped.samples > 0);
    match busiest.map(|mapped| named(&mapped.identity.path)).collect::<Vec<_>>().join(", ") {
        others if others.is_empty() => {
            anyhow!("no sample fell into {file}, or into any other file; sample a longer run")
        }
        others => anyhow!("none of {} samples fell into {file}; most are in {others}", recording.samples),
    }
}
