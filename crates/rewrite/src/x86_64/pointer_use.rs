//! Follows the code addresses that a function takes, to see whether it does more than call them.

use super::inspect::instructions;
use super::values::Effects;
use super::{ARGUMENTS, CALLER_SAVED, Flow, Register, flow, has_memory_operand, wide_immediate};
use crate::Address;
use crate::elf::to_address;
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use iced_x86::{Instruction, Mnemonic, OpKind};
use std::collections::BTreeMap;
use std::ops::Range;

/// A callee up to this size is followed too.
const HELPER_BYTES: usize = 1024;

/// For each register, a code address that it may hold.
type Held = [Option<Address>; 16];

#[derive(Default)]
pub struct PointerUse {
    /// The code that is read through a register, or measured.
    pub read: Vec<Range<Address>>,
}

pub fn find(survey: &Survey, region: RegionId) -> PointerUse {
    let mut tracer = Tracer { survey, effects: Effects::default(), found: PointerUse::default() };
    tracer.trace(region, None);
    tracer.found.read.retain(|range| !range.is_empty());
    tracer.found
}

struct Tracer<'t, 'a> {
    survey: &'t Survey<'a>,
    effects: Effects,
    found: PointerUse,
}

fn operand_register(instruction: &Instruction, number: u32) -> Option<Register> {
    (instruction.op_kind(number) == OpKind::Register).then(|| Register::of(instruction.op_register(number))).flatten()
}

fn keep(held: &mut Held, registers: u16) {
    (0..16).filter(|number| registers >> number & 1 == 0).for_each(|number| held[number] = None);
}

impl Tracer<'_, '_> {
    /// With `arguments`, the region is a callee, and only what it is given is followed.
    fn trace(&mut self, region: RegionId, arguments: Option<Held>) {
        let own = self.survey.regions.range(region);
        let mut held = arguments.unwrap_or_default();
        // What forward jumps bring along. Code that none leads to is taken for the body of a loop.
        let mut ahead: BTreeMap<u64, Held> = BTreeMap::new();
        let mut runs_on = true;
        for instruction in instructions(self.survey, region) {
            while let Some(brought) =
                ahead.first_entry().filter(|entry| *entry.key() <= instruction.ip()).map(|entry| entry.remove())
            {
                held = std::array::from_fn(|number| brought[number].or(held[number].filter(|_| runs_on)));
                runs_on = true;
            }
            let (flow, target) = (flow(&instruction), instruction.near_branch_target());
            let constant = arguments.is_none().then(|| self.constant(&instruction, &own)).flatten();
            if held.iter().all(Option::is_none) && constant.is_none() {
                runs_on = !matches!(flow, Flow::Jump | Flow::IndirectJump | Flow::Return);
                continue;
            }
            let result = self.evaluate(&instruction, &held, constant);
            let leaves = !(u64::from(own.start)..own.end.into()).contains(&target);
            if arguments.is_none() && (flow == Flow::Call || flow == Flow::Jump && leaves) {
                self.pass(target as Address, held);
            }
            runs_on = !matches!(flow, Flow::Jump | Flow::IndirectJump | Flow::Return);
            let written = match flow {
                Flow::Call | Flow::IndirectCall => CALLER_SAVED,
                Flow::Jump | Flow::Branch if !leaves && target > instruction.ip() => {
                    let brought = ahead.entry(target).or_default();
                    *brought = std::array::from_fn(|number| brought[number].or(held[number]));
                    0
                }
                Flow::Next | Flow::Branch => self.effects.of(&instruction).written,
                _ => u16::MAX,
            };
            keep(&mut held, !written);
            if let Some((register, address)) = operand_register(&instruction, 0).zip(result) {
                held[register.index()] = Some(address);
            }
        }
    }

    /// The code address that an instruction itself supplies.
    fn constant(&self, instruction: &Instruction, own: &Range<Address>) -> Option<Address> {
        let elf = &self.survey.elf;
        if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
            return to_address(instruction.ip_rel_memory_address())
                .filter(|&address| self.survey.regions.is_code(address));
        }
        let number = wide_immediate(instruction).and_then(to_address).filter(|_| !elf.position_independent)?;
        let ends_function = || {
            self.survey
                .regions
                .at(number.wrapping_sub(1))
                .is_some_and(|region| self.survey.regions.range(region).end == number)
        };
        (own.contains(&number) || self.survey.regions.starting_at(number).is_some() || ends_function())
            .then_some(number)
    }

    /// Notes what an instruction does with addresses, and returns the one that it produces.
    fn evaluate(&mut self, instruction: &Instruction, held: &Held, constant: Option<Address>) -> Option<Address> {
        let value = |register: Option<Register>| held[register?.index()];
        let operand = |number| value(operand_register(instruction, number));
        let index = value(Register::of(instruction.memory_index())).filter(|_| instruction.memory_index_scale() == 1);
        let pointer = value(Register::of(instruction.memory_base())).or(index);
        // A call through a pointer to a member function has a path that reads a word at the pointer less one.
        let is_virtual_call = instruction.memory_displacement64() as i64 == -1 && instruction.memory_size().size() == 8;
        if instruction.mnemonic() != Mnemonic::Lea && !is_virtual_call && has_memory_operand(instruction) {
            self.found.read.extend(pointer.map(|address| address..address + 1));
        }
        match instruction.mnemonic() {
            Mnemonic::Mov => return constant.or(operand(1)),
            Mnemonic::Lea if constant.is_some() => return constant,
            Mnemonic::Lea => pointer,
            Mnemonic::Add | Mnemonic::Inc => operand(0).or(operand(1)).or(constant),
            Mnemonic::Sub | Mnemonic::Cmp => {
                let (first, second) = (operand(0), operand(1).or(constant));
                let subtracts = instruction.mnemonic() == Mnemonic::Sub;
                // Two functions' addresses are also compared after a conditional move chose one.
                let ends = first
                    .zip(second)
                    .filter(|&(a, b)| subtracts || self.survey.regions.starting_at(a.max(b)).is_none());
                self.found.read.extend(ends.map(|(a, b)| a.min(b)..a.max(b)));
                None
            }
            _ => None,
        }
    }

    /// Code addresses are passed to `callee`.
    fn pass(&mut self, callee: Address, mut held: Held) {
        keep(&mut held, ARGUMENTS);
        let (survey, passed) = (self.survey, held.into_iter().flatten());
        let Some((lowest, highest)) = passed.clone().min().zip(passed.clone().max()) else { return };
        let known = self.found.read.len();
        if let Some(helper) =
            survey.regions.starting_at(callee).filter(|&helper| survey.regions.range(helper).len() <= HELPER_BYTES)
        {
            self.trace(helper, Some(held));
        }
        let reads_bytes = matches!(
            survey.import_name(callee),
            b"memcpy" | b"memmove" | b"memcmp" | b"bcmp" | b"__memcpy_chk" | b"write" | b"fwrite" | b"crc32"
        );
        let ends_at_label = survey.regions.starting_at(highest).is_none() && lowest < highest;
        if reads_bytes || ends_at_label || self.found.read.len() > known {
            self.found.read.push(lowest..highest.max(lowest + 1));
        }
    }
}
