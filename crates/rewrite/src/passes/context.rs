//! What the passes over one function may know of the others, and what they report.

use crate::options::Options;
use hotcold_binary::Binary;
use hotcold_counts::{Calls, CountedFunction, Inlinable, index_of};
use hotcold_ids::{InputAddr, within};
use hotcold_profile::{Profile, Transfer};

#[derive(Clone, Copy)]
pub struct Context<'f> {
    pub binary: &'f Binary<'f>,
    pub profile: Option<&'f Profile>,
    pub options: &'f Options,
    /// The functions that are copied, and those that ran but stay where they are. Each list is by address.
    pub copied: &'f [CountedFunction<'f>],
    pub staying: &'f [CountedFunction<'f>],
    /// How many executions of a saved jump pay for one more byte of hot code.
    pub count_per_byte: u64,
}

impl<'f> Context<'f> {
    fn find(&self, functions: &'f [CountedFunction<'f>], entry: InputAddr) -> Option<&'f CountedFunction<'f>> {
        index_of(functions, self.binary.regions.starting_at(entry)?).map(|index| &functions[index])
    }

    /// Pointers keep their values, so an indirect call of such a function bounces off its forwarding jump.
    pub fn is_copied(&self, entry: InputAddr) -> bool {
        self.find(self.copied, entry).is_some()
    }

    pub fn lifted(&self, entry: InputAddr) -> Option<&'f CountedFunction<'f>> {
        self.find(self.copied, entry).or_else(|| self.find(self.staying, entry))
    }

    /// The commonest targets of the indirect calls and jumps in some code.
    pub fn recorded_in(&self, code: std::ops::Range<InputAddr>) -> &'f [Transfer] {
        within(self.profile.map_or(&[], |profile| &profile.indirect), code, |call| call.from)
    }

    /// Whether a target with `hits` is worth a comparison, where it needs at least `least`.
    pub fn is_usual(&self, hits: u64, least: u64) -> bool {
        hits >= least && hits / self.binary.elf.abi().costs.promotion >= self.count_per_byte
    }

    /// The callee and its part, if that is worth inlining into a call that `caller` makes `count` times.
    pub fn worth_inlining(
        &self,
        caller: &hotcold_binary::cfg::Function,
        callee: InputAddr,
        count: u64,
    ) -> Option<(&'f CountedFunction<'f>, &'f Inlinable)> {
        let callee = (count > 0 && caller.unwind.has_fde).then(|| self.lifted(callee))??;
        let part = callee.inlinable.as_ref().filter(|_| callee.function.id != caller.id)?;
        // What is no larger than the call is always worth it; else the calls saved must pay for the bytes.
        let growth = u64::from(part.bytes.saturating_sub(self.binary.elf.abi().costs.call));
        (count * part.finished_per_mille / 1000 >= growth.saturating_mul(self.count_per_byte)).then_some((callee, part))
    }
}

/// What became of one function's calls.
#[derive(Default)]
pub struct Tally {
    pub calls: Calls,
    /// The callees that were inlined, with the counts of their calls.
    pub inlined: Vec<(InputAddr, u64)>,
    /// The bounces that leave its own inlinable part, and so are its callers' where that is inlined.
    pub bouncing_in_part: u128,
}
