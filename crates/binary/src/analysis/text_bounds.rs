//! Finds programs that take a program counter for their own only if it lies below `etext` or `end`.
//!
//! New code lies above all that the input has, so no function of such a program can be copied.

use super::binary::Binary;
use super::inspect;
use super::landmarks::Landmark;
use super::pointer_use::PointerUse;
use super::reference::ReferenceKind;
use super::regions::RegionId;
use super::scan::Facts;
use crate::error::{Error, Result};
use hotcold_ids::InputAddr;

const STACK_WALKERS: [&str; 6] =
    ["backtrace", "_Unwind_Backtrace", "unw_backtrace", "unw_step", "_ULx86_64_step", "_Ux86_64_step"];

pub fn check(binary: &Binary, uses: &[(RegionId, PointerUse)]) -> Result<()> {
    let elf = &binary.elf;
    let has_end = |addresses: &[InputAddr]| addresses.iter().any(|&address| elf.is_end_of_text(address));
    // With `edata` or `end` beside it, `etext` is the lower bound of the data.
    let data_users = binary.users_of(Landmark::DataEnd);
    let bounds_data = |region: RegionId| data_users.contains(&region);
    let is_compared = uses.iter().any(|(region, used)| has_end(&used.compared) && !bounds_data(*region));
    let is_kept = uses.iter().any(|(region, used)| has_end(&used.handed_on) && !bounds_data(*region))
        || binary
            .references_into(elf.code.end..InputAddr::MAX)
            .iter()
            .any(|reference| reference.kind == ReferenceKind::Pointer && !elf.is_got(reference.from));
    let walks_stack = || elf.imports_any(&STACK_WALKERS);
    let sees_counters = || {
        let reads_context = |(region, facts): (RegionId, &Facts)| {
            facts.reads_return_address
                || facts.may_read_signal_context && inspect::reads_interrupted_address(binary, region)
        };
        elf.is_static() || walks_stack() || binary.facts.iter_enumerated().any(reads_context)
    };
    let spans_image = !elf.is_static() && binary.users_of(Landmark::ImageStart).into_iter().any(bounds_data);
    if spans_image && walks_stack() {
        return Err(Error::Refused("it tests whether addresses lie below `end`, and new code would not"));
    }
    if is_compared && sees_counters() || is_kept && walks_stack() {
        return Err(Error::Refused("it tests whether addresses lie below `etext`, and new code would not"));
    }
    Ok(())
}
