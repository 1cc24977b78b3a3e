//! What exception handling needs beyond one function: its personality routine, and landing pads elsewhere.

use super::binary::Binary;
use super::reference::{Reference, ReferenceKind};
use super::regions::RegionId;
use crate::unwind::{Pointer, starts_without_base};
use rayon::prelude::*;

/// The routines of C++, C and Rust look at one table at a time, and draw nothing from its address.
const INDIFFERENT: [&[u8]; 3] = [b"__gxx_personality_v0", b"__gcc_personality_v0", b"rust_eh_personality"];

/// Whether a function's call sites may be spread over several exception tables.
pub fn allows_many_lsdas(binary: &Binary, routine: Pointer) -> bool {
    let name = match routine {
        Pointer { address, indirect: false } => binary.callee_name(address),
        Pointer { address, .. } if !binary.slot_name(address).is_empty() => binary.slot_name(address),
        Pointer { address, .. } => binary.pointer_at(address).map_or(&[][..], |routine| binary.callee_name(routine)),
    };
    INDIFFERENT.contains(&name)
}

/// A table that names a base, as with basic-block sections, may lead into another region.
pub fn foreign_landing_pads(binary: &Binary) -> Vec<Reference> {
    let has_base = |&region: &RegionId| {
        let table = binary.regions[region].fde.and_then(|offset| binary.eh_frame.entry(offset).ok()?.lsda);
        table.is_some_and(|table| !starts_without_base(&binary.elf, table))
    };
    let pads = |region: RegionId| -> Vec<Reference> {
        let (own, unwind) = (binary.regions.range(region), binary.unwind(&[region]));
        let foreign = unwind.iter().flat_map(|unwind| unwind.landing_pads()).filter(|pad| !own.contains(pad));
        foreign.map(|to| Reference { to, from: own.start, kind: ReferenceKind::Jump, field: None }).collect()
    };
    binary.regions.par_ids().filter(has_base).flat_map_iter(pads).collect()
}
