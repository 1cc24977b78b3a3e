//! The types that the recognizers share, and the branch with which each added comparison ends.

use super::isa::X86_64;
use crate::address::{New, Old};
use crate::code::Instruction;
use iced_x86::ConditionCode;

pub type Pair<'p, 'a> = crate::pair::Pair<'p, 'a, X86_64>;
pub type OldInstruction = Instruction<X86_64, Old>;
pub type NewInstruction = Instruction<X86_64, New>;

/// Where the branch at `at` goes if `condition` holds, and where if not. `None` if it tests something else.
pub fn outcomes(pair: &Pair, at: New, condition: ConditionCode) -> Option<(New, New)> {
    let branch = Some(pair.new.decode(at)).filter(|branch| branch.is_jcc_short_or_near())?;
    if branch.condition_code() == condition {
        return Some((branch.target(), branch.end()));
    }
    let mut inverse = *branch;
    inverse.negate_condition_code();
    (inverse.condition_code() == condition).then(|| (branch.end(), branch.target()))
}
