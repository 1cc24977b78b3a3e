//! An ELF file that was sampled. If hotcold wrote it, its samples are carried back to its original.
//!
//! Any sampled file may be an output, so its addresses are [`OutputAddr`]s until they have been carried back.

use crate::recording::{BuildId, MappedFile};
use hotcold_ids::{InputAddr, OutputAddr};
use hotcold_isa::Arch;
use hotcold_profile::origins::{self, Origins};
use hotcold_profile::{Fingerprint, OUTSIDE, Profile, Sample, Transfer};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection, elf};
use std::ops::Range;

/// No straight line of code is longer. A run that seems to be spans a gap in the records.
const LONGEST_RUN: u32 = 1 << 14;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("not a 64-bit ELF file, or a damaged one")]
    NotElf,
    #[error("hotcold wrote this file without a map that this version can follow back; sample its original")]
    NoOrigins,
}

pub struct Subject<'f> {
    file: &'f [u8],
    /// `None` if hotcold cannot decode its code.
    arch: Option<Arch>,
    pub build_id: Option<BuildId>,
    /// The file that a profile will be of: this one, or its original.
    pub original: Fingerprint,
    /// The offsets of each segment of code, and its address.
    code: Vec<(Range<u64>, u64)>,
    origins: Option<Origins>,
}

impl<'f> Subject<'f> {
    pub fn parse(file: &'f [u8]) -> Result<Self, Unusable> {
        let parsed = ElfFile64::<LE>::parse(file).map_err(|_| Unusable::NotElf)?;
        let origins = parsed.section_by_name(origins::SECTION).and_then(|section| Origins::parse(section.data().ok()?));
        if origins.is_none() && is_output(&parsed) {
            return Err(Unusable::NoOrigins);
        }
        let segments = parsed.elf_program_headers().iter();
        let code =
            segments.filter(|segment| segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X));
        let code = code.map(|segment| {
            let (offset, size) = segment.file_range(LE);
            (offset..offset.saturating_add(size), segment.p_vaddr(LE))
        });
        Ok(Self {
            file,
            arch: Arch::of(parsed.elf_header().e_machine(LE)),
            build_id: BuildId::of(&parsed),
            original: origins.as_ref().map_or_else(|| Fingerprint::of(file), |origins| origins.input),
            code: code.collect(),
            origins,
        })
    }

    /// Whether hotcold wrote a file. This is far cheaper than parsing it.
    pub fn is_optimized(file: &[u8]) -> bool {
        ElfFile64::<LE>::parse(file).is_ok_and(|parsed| is_output(&parsed))
    }

    /// Whether all of a mapped file's samples lie in this one's code, as they must if it is the same.
    pub fn could_be(&self, mapped: &MappedFile) -> bool {
        mapped.points.keys().all(|&offset| self.address(offset).is_some())
    }

    /// The address of an offset in the file's code.
    pub fn address(&self, offset: u64) -> Option<OutputAddr> {
        let (offsets, address) = self.code.iter().find(|segment| segment.0.contains(&offset))?;
        u32::try_from(address.checked_add(offset - offsets.start)?).ok().map(OutputAddr::new)
    }

    fn old_address(&self, new: OutputAddr) -> InputAddr {
        self.origins.as_ref().and_then(|origins| origins.run_at(new)).map_or(new.in_input(), |run| run.old_address(new))
    }

    /// Adds the samples of a mapping of this file, and leaves `profile` to be normalized.
    pub fn add_to(&self, profile: &mut Profile, mapped: &MappedFile) {
        let old = |offset: u64| Some(self.old_address(self.address(offset)?));
        // Branch records say all that the samples' own addresses do.
        if mapped.branches.is_empty() {
            let samples = mapped.points.iter().filter_map(|(&at, &count)| Some(Sample { at: old(at)?, count }));
            profile.samples.extend(samples);
            self.add_outcomes(profile, mapped);
        }
        for (&(from, to), &count) in &mapped.branches {
            let [from, to] = [from, to].map(|end| end.and_then(old).unwrap_or(OUTSIDE));
            profile.branches.extend((from != to).then_some(Transfer { from, to, count }));
        }
        for (&(first, last), &count) in &mapped.runs {
            if let Some((from, to)) = self.address(first).zip(self.address(last))
                && to.distance_after(from).is_some_and(|length| length <= LONGEST_RUN)
            {
                self.add_run(profile, from, to, count);
            }
        }
    }

    fn code_at(&self, address: OutputAddr) -> &'f [u8] {
        let in_segment = |(offsets, start): &(Range<u64>, u64)| {
            let bytes = self.file.get(offsets.start as usize..offsets.end as usize)?;
            bytes.get(u64::from(address).checked_sub(*start)? as usize..).filter(|rest| !rest.is_empty())
        };
        self.code.iter().find_map(in_segment).unwrap_or_default()
    }

    fn add_outcomes(&self, profile: &mut Profile, mapped: &MappedFile) {
        let Some(arch) = self.arch else { return };
        for (offset, kept) in &mapped.registers {
            let Some(at) = self.address(*offset) else { continue };
            for registers in kept {
                let count = mapped.points[offset] / kept.len() as u64;
                let add = |from, to| {
                    profile.outcomes.push(Transfer { from: self.old_address(from), to: self.old_address(to), count })
                };
                arch.look_ahead(at, registers, |address| self.code_at(address), add);
            }
        }
    }

    /// A straight line of new code is several of the old, with branches between them.
    fn add_run(&self, profile: &mut Profile, first: OutputAddr, last: OutputAddr, count: u64) {
        let Some(origins) = self.origins.as_ref().filter(|origins| origins.run_at(first).is_some()) else {
            return profile.runs.push(Transfer { from: first.in_input(), to: last.in_input(), count });
        };
        let (mut new, mut previous) = (first, None);
        while let Some(piece) = origins.run_at(new).filter(|_| new <= last) {
            let (from, to) = (piece.old_address(new), piece.old_address(last.min(piece.new.end - 1)));
            let link = previous.filter(|&previous| previous != from);
            profile.branches.extend(link.map(|previous| Transfer { from: previous, to: from, count }));
            profile.runs.push(Transfer { from, to, count });
            (new, previous) = (piece.new.end, Some(to));
        }
    }
}

fn is_output(file: &ElfFile64<LE>) -> bool {
    file.sections().any(|section| section.name().is_ok_and(|name| name.starts_with(".hotcold")))
}
