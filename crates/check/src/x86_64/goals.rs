//! Carries a goal about a register backward over one instruction.
//!
//! Compilers bound a table's index in these ways, with moves and zero extensions in between:
//!
//! ```text
//! cmp $last, %idx       and $mask, %idx       movzbl byte, %idx
//! ja default
//! ```

use super::operands::general;
use crate::goal::{Before, Bound, Goal};
use crate::isa;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, Register};

/// The register of an operand, unless that is one of the high bytes, or no register.
fn low_part(register: Register) -> Option<isa::Register> {
    general(register).filter(|_| !(Register::AH..=Register::BH).contains(&register))
}

/// In a file that `is_fixed` at one address, a number can be an address.
pub fn before(instruction: &Instruction, goal: Goal, is_taken: bool, writes: bool, is_fixed: bool) -> Before {
    let (result, source) = (instruction.op0_register(), instruction.op1_register());
    let met_if = |condition: bool| if condition { Before::Met } else { Before::Fails };
    match goal {
        Goal::Below(bound) => below(instruction, bound, is_taken, writes),
        Goal::UpperHalfZero(_) if instruction.is_call_near_indirect() => Before::Fails,
        _ if !writes => Before::Needs(goal),
        _ if low_part(result) != Some(goal.register()) => Before::Fails,
        Goal::Holds(_, value) => match (instruction.code(), general(source)) {
            (Code::Lea_r64_m, _) => {
                met_if(instruction.memory_base() == Register::RIP && instruction.memory_displacement64() == value)
            }
            (Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64, _) => {
                met_if(is_fixed && instruction.immediate(1) == value)
            }
            (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, Some(source)) => Before::Needs(Goal::Holds(source, value)),
            _ => Before::Fails,
        },
        // These three may leave their destination as it was.
        Goal::UpperHalfZero(_) => met_if(
            result.is_gpr32() && !matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr | Mnemonic::Cmpxchg),
        ),
    }
}

fn below(instruction: &Instruction, bound: Bound, is_taken: bool, writes: bool) -> Before {
    let Bound { register, bytes, limit, mut slack } = bound;
    let (result, source) = (instruction.op0_register(), instruction.op1_register());
    let is_operand = low_part(result) == Some(register);
    let immediate =
        instruction.try_immediate(1).ok().map(|number| number & u64::MAX >> (64 - 8 * result.size().clamp(1, 8)));
    if instruction.is_jcc_short_or_near() {
        let mut holding = *instruction;
        if !is_taken {
            holding.negate_condition_code();
        }
        slack = match holding.condition_code() {
            ConditionCode::b => Some(0),
            ConditionCode::be => slack.or(Some(1)),
            _ => slack,
        };
    } else if instruction.rflags_modified() != 0
        && let Some(slack) = slack.take()
        && instruction.mnemonic() == Mnemonic::Cmp
        && is_operand
        && immediate.is_some_and(|number| number.saturating_add(slack) <= limit)
    {
        match (result.size(), bytes) {
            (compared, _) if compared >= bytes => return Before::Met,
            (4, 8) => return Before::Needs(Goal::UpperHalfZero(register)),
            _ => {}
        }
    }
    let needs = |register, bytes| Before::Needs(Goal::Below(Bound { register, bytes, limit, slack }));
    if !writes {
        return needs(register, bytes);
    }
    // A result of four bytes clears the rest of its register.
    if !is_operand || result.size() < bytes.min(4) {
        return Before::Fails;
    }
    let source_bytes = if source.is_gpr() { source.size() } else { instruction.memory_size().size() };
    let bytes = bytes.min(result.size());
    match (instruction.mnemonic(), low_part(source)) {
        (Mnemonic::And, _) if immediate.is_some_and(|mask| mask < limit) => Before::Met,
        (Mnemonic::And, _) => needs(register, bytes),
        (Mnemonic::Movzx, _) if 1 << (8 * bytes.min(source_bytes)) <= limit => Before::Met,
        (Mnemonic::Movzx | Mnemonic::Mov, Some(source)) => needs(source, bytes.min(source_bytes)),
        _ => Before::Fails,
    }
}
