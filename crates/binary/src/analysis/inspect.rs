//! Closer looks at the few functions that may treat code as something other than code.

use super::binary::Binary;
use super::regions::RegionId;
use crate::unwind::{Cfa, Rule};
use hotcold_ids::InputAddr;
use hotcold_isa::{Assignment, Flow, Instruction, Operand, Operator, RegisterValues, Source};

/// A region's instructions, without padding.
pub(crate) fn instructions<'a>(binary: &Binary<'a>, region: RegionId) -> impl Iterator<Item = Instruction> + use<'a> {
    binary.decode(binary.regions.range(region)).filter(|instruction| !instruction.is_padding())
}

pub(crate) fn starts_instruction(binary: &Binary, address: InputAddr) -> bool {
    let Some(region) = binary.regions.at(address) else { return false };
    let mut starts = binary.decode(binary.regions.range(region)).map(|instruction| instruction.address());
    starts.find(|&start| start >= address) == Some(address)
}

pub(crate) fn compares_with_any(binary: &Binary, region: RegionId, numbers: &[u64]) -> bool {
    let comparisons = instructions(binary, region).filter(|it| it.computation().operator == Operator::Compare);
    comparisons.filter_map(|comparison| comparison.immediate()).any(|number| numbers.contains(&number))
}

/// Whether a function does nothing but return an address within itself.
pub(crate) fn is_marker(binary: &Binary, region: RegionId) -> bool {
    const LONGEST: u32 = 8;
    let own = binary.regions.range(region);
    let gives_own = |instruction: Instruction| {
        let value = instruction.relative_address().or_else(|| Some(instruction.wide_immediate()?.0));
        instruction.computation().first == Some(binary.elf.abi().first_result)
            && value.and_then(InputAddr::checked).is_some_and(|value| own.contains(&value))
    };
    binary.facts[region].instructions <= LONGEST
        && instructions(binary, region).all(|instruction| matches!(instruction.flow(), Flow::Next | Flow::Return))
        && instructions(binary, region).any(gives_own)
}

pub(crate) fn only_returns(binary: &Binary, region: RegionId) -> bool {
    instructions(binary, region).find(|it| !it.is_landing_marker()).is_some_and(|first| first.is_plain_return())
}

/// Whether a function reads the program counter out of its third argument, as a signal handler can.
pub(crate) fn reads_interrupted_address(binary: &Binary, region: RegionId) -> bool {
    const MOST_SLOTS: usize = 16;
    let (abi, code) = (binary.elf.abi(), instructions(binary, region).collect::<Vec<_>>());
    // The registers and the words of the frame that hold that argument.
    let (mut registers, mut slots) = (RegisterValues::default(), Vec::new());
    registers.set(abi.third_argument, ());
    for (instruction, effect) in code.iter().zip(binary.arch().effects().of_all(&code)) {
        let field = instruction.memory().filter(|it| it.displacement == abi.context_pc_offset && it.bytes == 8);
        if field.and_then(|field| registers.get(field.base?)).is_some() {
            return true;
        }
        let copies_it = |assignment: &Assignment| match assignment.from {
            Source::Operand(Operand::Register(register)) => registers.get(register).is_some(),
            Source::Operand(slot) => slots.contains(&slot),
            Source::Constant(_) => false,
        };
        let copy = instruction.assignment().filter(copies_it).map(|assignment| assignment.to);
        registers.forget(if instruction.flow().is_call() { abi.caller_saved } else { effect.written });
        match copy {
            Some(Operand::Register(register)) => registers.set(register, ()),
            Some(slot)
                if slots.len() < MOST_SLOTS && (slot.uses(abi.frame_pointer) || slot.uses(abi.stack_pointer)) =>
            {
                slots.push(slot)
            }
            _ => {}
        }
    }
    false
}

/// Whether a function that seems to touch its return address does so by its unwind rows too.
pub(crate) fn touches_return_address(binary: &Binary, region: RegionId) -> bool {
    let Some(unwind) = binary.unwind(&[region]).ok().filter(|unwind| unwind.has_fde) else {
        return true;
    };
    // GCC's unwinder starts from its own return address, and finds the rest by the unwind tables, so it may be
    // called from anywhere. Only it saves the registers in which a landing pad gets its exception.
    let is_saved = |rule: &Rule| matches!(rule, Rule::Slot(_));
    if unwind.rows.rules.iter().any(|rules| rules[unwind.abi.exception_data.clone()].iter().all(is_saved)) {
        return false;
    }
    let below_cfa = -(i32::from(unwind.abi.return_address_slot) * unwind.abi.data_alignment as i32);
    instructions(binary, region).any(|instruction| {
        instruction.frame_access().is_some_and(|(register, displacement)| {
            let offset = displacement.wrapping_add(below_cfa);
            unwind.state_at(instruction.address()).row.cfa == Cfa::Offset { register, offset }
        })
    })
}

/// Everything in a region's instructions that may be an address.
#[derive(Default)]
pub struct Operands {
    pub addresses: Vec<InputAddr>,
    /// The targets of direct calls and jumps, sorted.
    pub callees: Vec<InputAddr>,
}

pub fn operands(binary: &Binary, region: RegionId) -> Operands {
    let mut found = Operands::default();
    let is_in_file = |address: &InputAddr| *address != InputAddr::ZERO && *address <= binary.elf.memory_end();
    for instruction in instructions(binary, region) {
        let numbers = match binary.elf.position_independent {
            true => [instruction.relative_address(), None],
            false => [Some(instruction.displacement()), instruction.wide_immediate().map(|number| number.0)],
        };
        found.addresses.extend(numbers.into_iter().flatten().filter_map(InputAddr::checked).filter(is_in_file));
        if matches!(instruction.flow(), Flow::Call | Flow::Jump) {
            found.callees.extend(InputAddr::checked(instruction.target().into()));
        }
    }
    found.callees.sort_unstable();
    found.callees.dedup();
    found
}
