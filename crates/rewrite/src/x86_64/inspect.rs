//! Closer looks at the few functions that may treat code as something other than code.

use super::scan::CONTEXT_PC_OFFSET;
use super::values::Effects;
use super::{
    ARGUMENTS, CALLER_SAVED, Flow, Operand, Register, decoder, flow, has_memory_operand, is_padding, wide_immediate,
};
use crate::Address;
use crate::elf::to_address;
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use iced_x86::{Code, Instruction, Mnemonic, OpKind};
use std::collections::BTreeMap;
use std::ops::Range;

fn instructions<'a>(survey: &Survey<'a>, region: RegionId) -> impl Iterator<Item = Instruction> + use<'a> {
    let range = survey.regions.range(region);
    decoder(survey.elf.bytes(range.clone()), range.start).into_iter().filter(|instruction| !is_padding(instruction))
}

fn operand_register(instruction: &Instruction, number: u32) -> Option<Register> {
    (instruction.op_kind(number) == OpKind::Register).then(|| Register::of(instruction.op_register(number))).flatten()
}

/// The code that a region reads through a register, or measures, after taking its address.
pub fn code_read_as_data(survey: &Survey, region: RegionId) -> Vec<Range<Address>> {
    let own = survey.regions.range(region);
    let mut held = [None::<Address>; 16];
    let mut effects = Effects::default();
    let mut read = Vec::new();
    // What forward jumps bring along. Code that none leads to is taken for the body of a loop.
    let mut ahead: BTreeMap<u64, [Option<Address>; 16]> = BTreeMap::new();
    let mut runs_on = true;
    for instruction in instructions(survey, region) {
        while let Some(brought) =
            ahead.first_entry().filter(|entry| *entry.key() <= instruction.ip()).map(|entry| entry.remove())
        {
            held = std::array::from_fn(|number| brought[number].or(held[number].filter(|_| runs_on)));
            runs_on = true;
        }
        runs_on = !matches!(flow(&instruction), Flow::Jump | Flow::IndirectJump | Flow::Return);

        let value = |register: Option<Register>| held[register?.index()];
        let operand = |number| value(operand_register(&instruction, number));
        let base = value(Register::of(instruction.memory_base()));
        let is_lea = instruction.mnemonic() == Mnemonic::Lea;
        // A call through a pointer to a member function has a path that reads a word at the pointer less one.
        let is_virtual_call = instruction.memory_displacement64() as i64 == -1 && instruction.memory_size().size() == 8;
        if !is_lea && !is_virtual_call && has_memory_operand(&instruction) {
            let index =
                value(Register::of(instruction.memory_index())).filter(|_| instruction.memory_index_scale() == 1);
            read.extend(base.or(index).map(|address| address..address + 1));
        }
        let constant = wide_immediate(&instruction).and_then(to_address).filter(|value| {
            !survey.elf.position_independent && (own.contains(value) || survey.regions.starting_at(*value).is_some())
        });
        let result = match instruction.mnemonic() {
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => to_address(instruction.ip_rel_memory_address())
                .filter(|address| (survey.elf.code.start..=survey.elf.code.end).contains(address)),
            Mnemonic::Lea => base,
            Mnemonic::Mov => constant.or(operand(1)),
            Mnemonic::Add | Mnemonic::Inc => operand(0),
            Mnemonic::Sub | Mnemonic::Cmp => {
                let ends = operand(0).zip(operand(1).or(constant));
                // Two functions' addresses are also compared after a conditional move chose one.
                let measures = |&(a, b): &(Address, Address)| {
                    instruction.mnemonic() == Mnemonic::Sub || survey.regions.starting_at(a.max(b)).is_none()
                };
                read.extend(ends.filter(measures).map(|(a, b)| a.min(b)..a.max(b)));
                None
            }
            _ => None,
        };
        let mut written = if held.iter().any(Option::is_some) { effects.of(&instruction).written } else { 0 };
        match flow(&instruction) {
            Flow::Call | Flow::IndirectCall => {
                let arguments = (0..16).filter(|number| ARGUMENTS >> number & 1 == 1).filter_map(|number| held[number]);
                if let Some((start, end)) = arguments.clone().min().zip(arguments.max())
                    && survey.regions.starting_at(end).is_none()
                    && !survey.regions.is_plt(end)
                {
                    read.push(start..end);
                }
                written = CALLER_SAVED;
            }
            Flow::Jump | Flow::Branch
                if (instruction.next_ip()..own.end.into()).contains(&instruction.near_branch_target()) =>
            {
                let brought = ahead.entry(instruction.near_branch_target()).or_default();
                *brought = std::array::from_fn(|number| brought[number].or(held[number]));
            }
            Flow::Next | Flow::Branch => {}
            _ => written = u16::MAX,
        }
        (0..16).filter(|number| written >> number & 1 == 1).for_each(|number| held[number] = None);
        if let Some((register, address)) = operand_register(&instruction, 0).zip(result) {
            held[register.index()] = Some(address);
        }
    }
    read.retain(|range| !range.is_empty());
    read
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
            numbers.filter_map(to_address).filter(|&address| address != 0 && survey.elf.offset_of(address).is_some()),
        );
        if matches!(flow(&instruction), Flow::Call | Flow::Jump) {
            found.callees.extend(to_address(instruction.near_branch_target()));
        }
    }
    found.callees.sort_unstable();
    found.callees.dedup();
    found
}
