//! What exception handling needs beyond one function: its personality routine, and landing pads elsewhere.

use super::regions::RegionId;
use super::{Mention, Reference, Survey};
use crate::unwind::Pointer;
use crate::unwind::lsda::starts_without_base;
use rayon::prelude::*;

/// The routines of C++, C and Rust look at one table at a time, and draw nothing from its address.
const INDIFFERENT: [&[u8]; 3] = [b"__gxx_personality_v0", b"__gcc_personality_v0", b"rust_eh_personality"];

/// Whether a function's call sites may be spread over several exception tables.
pub fn allows_many_tables(survey: &Survey, routine: Pointer) -> bool {
    let name = match routine {
        Pointer { address, indirect: false } => survey.callee_name(address),
        Pointer { address, .. } if !survey.slot_name(address).is_empty() => survey.slot_name(address),
        Pointer { address, .. } => survey.pointer_at(address).map_or(&[][..], |routine| survey.callee_name(routine)),
    };
    INDIFFERENT.contains(&name)
}

/// A table that names a base, as with basic-block sections, may lead into another region.
pub fn foreign_landing_pads(survey: &Survey) -> Vec<Reference> {
    let has_base = |&region: &RegionId| {
        let table = survey.regions[region as usize].frame.and_then(|offset| survey.frames.entry(offset).ok()?.lsda);
        table.is_some_and(|table| !starts_without_base(&survey.elf, table))
    };
    let pads = |region: RegionId| -> Vec<Reference> {
        let (own, unwind) = (survey.regions.range(region), survey.unwind(&[region]));
        let foreign = unwind.iter().flat_map(|unwind| unwind.landing_pads()).filter(|pad| !own.contains(pad));
        foreign.map(|to| Reference { to, from: own.start, kind: Mention::Jump, field: None }).collect()
    };
    (0..survey.regions.len() as RegionId).into_par_iter().filter(has_base).flat_map_iter(pads).collect()
}
