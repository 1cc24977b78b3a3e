//! Closer looks at the few functions that may treat code as something other than code.

use super::scan::CONTEXT_PC_OFFSET;
use super::values::Effects;
use super::{CALLER_SAVED, END_BRANCH, Flow, Operand, Register, decoder, flow, is_padding, wide_immediate};
use crate::Address;
use crate::elf::to_address;
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use crate::unwind::rows::{Cfa, FRAME_POINTER, Rule, STACK_POINTER};
use iced_x86::{Code, Instruction, Mnemonic};

pub(super) fn instructions<'a>(survey: &Survey<'a>, region: RegionId) -> impl Iterator<Item = Instruction> + use<'a> {
    let range = survey.regions.range(region);
    decoder(survey.elf.bytes(range.clone()), range.start).into_iter().filter(|instruction| !is_padding(instruction))
}

pub fn starts_instruction(survey: &Survey, address: Address) -> bool {
    let Some(part) = survey.regions.at(address).map(|region| survey.regions.range(region)) else { return false };
    decoder(survey.elf.bytes(part.clone()), part.start)
        .into_iter()
        .find(|instruction| instruction.ip32() >= address)
        .is_some_and(|instruction| instruction.ip32() == address)
}

pub fn compares_with_any(survey: &Survey, region: RegionId, numbers: &[u64]) -> bool {
    let mut comparisons = instructions(survey, region).filter(|instruction| instruction.mnemonic() == Mnemonic::Cmp);
    comparisons.any(|comparison| comparison.try_immediate(1).is_ok_and(|number| numbers.contains(&number)))
}

/// Whether a function does nothing but return an address within itself.
pub fn is_marker(survey: &Survey, region: RegionId) -> bool {
    const LONGEST: u32 = 8;
    let own = survey.regions.range(region);
    let gives_own = |instruction: Instruction| {
        let value = if instruction.is_ip_rel_memory_operand() {
            Some(instruction.ip_rel_memory_address())
        } else {
            wide_immediate(&instruction)
        };
        Register::of(instruction.op0_register()) == Some(Register::RAX)
            && value.and_then(to_address).is_some_and(|value| own.contains(&value))
    };
    survey.facts[region as usize].instructions <= LONGEST
        && instructions(survey, region).all(|instruction| matches!(flow(&instruction), Flow::Next | Flow::Return))
        && instructions(survey, region).any(gives_own)
}

pub fn only_returns(function: &[u8]) -> bool {
    let mut work = decoder(function, 0).into_iter().filter(|it| !is_padding(it) && it.code() != Code::Endbr64);
    work.next().is_some_and(|first| first.code() == Code::Retnq)
}

/// Whether a function begins as V8's stubs do that enter JavaScript: a frame, the marker of its kind,
/// a slot for the context, and the registers that C++ expects back.
pub fn enters_v8(function: &[u8]) -> bool {
    const AFTER_MARKER: &[u8] = b"\x48\x83\xec\x08\x41\x54\x41\x55\x41\x56\x41\x57\x53";
    let frame = function.strip_prefix(END_BRANCH).unwrap_or(function);
    matches!(frame, [0x55, 0x48, 0x8b, 0xec, 0x6a, _, rest @ ..] if rest.starts_with(AFTER_MARKER))
}

/// Whether a function reads the program counter out of its third argument, as a signal handler can.
pub fn reads_interrupted_address(survey: &Survey, region: RegionId) -> bool {
    let mut holders = vec![Operand::Register(Register::RDX)];
    let mut effects = Effects::default();
    for instruction in instructions(survey, region) {
        let base = Register::whole(instruction.memory_base()).map(Operand::Register);
        if instruction.memory_displacement64() == CONTEXT_PC_OFFSET
            && instruction.memory_size().size() == 8
            && base.is_some_and(|base| holders.contains(&base))
        {
            return true;
        }
        let copied = matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
            && Operand::of(&instruction, 1).is_some_and(|source| holders.contains(&source));
        let written = if matches!(flow(&instruction), Flow::Call | Flow::IndirectCall) {
            CALLER_SAVED
        } else {
            effects.of(&instruction).written
        };
        holders.retain(|holder| !matches!(holder, Operand::Register(register) if written & register.bit() != 0));
        let is_local = |place: &Operand| {
            matches!(place, Operand::Register(_)) || place.uses(Register::RBP) || place.uses(Register::RSP)
        };
        holders.extend(Operand::of(&instruction, 0).filter(|place| copied && is_local(place) && holders.len() < 16));
    }
    false
}

/// Whether a function that seems to touch its return address does so by its unwind rows too.
pub fn touches_return_address(survey: &Survey, region: RegionId) -> bool {
    let Some(unwind) = survey.unwind(&[region]).ok().filter(|unwind| unwind.described) else {
        return true;
    };
    // GCC's unwinder starts from its return address, by the unwind tables. Only it saves the two result registers.
    if unwind.rows.rules.iter().any(|rules| matches!(rules[..2], [Rule::Slot(_), Rule::Slot(_)])) {
        return false;
    }
    instructions(survey, region).any(|instruction| {
        let pops = instruction.code() == Code::Pop_r64;
        let (register, displacement) = match instruction.memory_base() {
            _ if pops => (STACK_POINTER, 0),
            _ if instruction.mnemonic() == Mnemonic::Lea || instruction.memory_index() != iced_x86::Register::None => {
                return false;
            }
            iced_x86::Register::RSP => (STACK_POINTER, instruction.memory_displacement32()),
            iced_x86::Register::RBP => (FRAME_POINTER, instruction.memory_displacement32()),
            _ => return false,
        };
        unwind.state_at(instruction.ip32()).row.cfa
            == Cfa::Offset { register, offset: displacement.wrapping_add(8) as i32 }
    })
}

#[derive(Default)]
pub struct Mentions {
    pub addresses: Vec<Address>,
    pub callees: Vec<Address>,
}

/// Everything in a region's instructions that may be an address.
pub fn mentions(survey: &Survey, region: RegionId) -> Mentions {
    let mut found = Mentions::default();
    let fixed = !survey.elf.position_independent;
    for instruction in instructions(survey, region) {
        let displacement =
            (instruction.is_ip_rel_memory_operand() || fixed).then(|| instruction.memory_displacement64());
        let numbers = displacement.into_iter().chain(wide_immediate(&instruction).filter(|_| fixed));
        found.addresses.extend(
            numbers.filter_map(to_address).filter(|&address| address != 0 && address <= survey.elf.memory_end()),
        );
        if matches!(flow(&instruction), Flow::Call | Flow::Jump) {
            found.callees.extend(to_address(instruction.near_branch_target()));
        }
    }
    found.callees.sort_unstable();
    found.callees.dedup();
    found
}
