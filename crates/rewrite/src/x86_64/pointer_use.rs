//! Follows the code addresses that a function takes, to see whether it does more than call them.
//!
//! One pass in the order of addresses carries, for each register, an address that it may hold.
//! A read through such an address costs the one function there. Only addresses that are certain can
//! span a range, since two that come from different paths may never meet in a real run.

use super::inspect::instructions;
use super::values::Effects;
use super::{
    ARGUMENTS, CALLER_SAVED, Flow, Operand, Register, decoder, flow, has_memory_operand, is_padding, is_trap,
    wide_immediate,
};
use crate::Address;
use crate::elf::to_address;
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use iced_x86::{Code, Instruction, Mnemonic, OpKind};
use std::collections::BTreeMap;
use std::ops::Range;

/// A callee up to this size is followed too.
const HELPER_BYTES: usize = 1024;
/// The code between two labels of one source file is shorter than this.
const LABELLED_BYTES: Address = 1 << 16;
const FUNCTION_ALIGNMENT: Address = 16;
const PAGE_MASK: u64 = !0xfff;

/// Library functions that read the bytes which their arguments point at, or prepare to change them.
const READERS: [&[u8]; 10] =
    [b"mprotect", b"memcpy", b"memmove", b"memcmp", b"bcmp", b"__memcpy_chk", b"memmem", b"write", b"fwrite", b"crc32"];
/// Those that take a range of code and never look at its bytes.
const RANGE_TAKERS: [&[u8]; 4] = [b"monstartup", b"__monstartup", b"profil", b"sprofil"];

#[derive(Clone, Copy, PartialEq, Eq)]
struct Value {
    address: Address,
    /// It is held on every path that leads here.
    certain: bool,
}

type Held = [Option<Value>; 16];

#[derive(Default)]
pub struct PointerUse {
    /// The code that is read through a register, or measured.
    pub read: Vec<Range<Address>>,
    /// The addresses that are stored, or passed to a function.
    pub handed_on: Vec<Address>,
    /// The addresses that are compared with something that is no known address.
    pub compared: Vec<Address>,
}

pub fn find(survey: &Survey, region: RegionId) -> PointerUse {
    let mut tracer = Tracer { survey, effects: Effects::default(), comparisons: 0, found: PointerUse::default() };
    tracer.trace(region, None);
    tracer.found.read.retain(|range| !range.is_empty());
    tracer.found
}

struct Tracer<'t, 'a> {
    survey: &'t Survey<'a>,
    effects: Effects,
    /// How often two code addresses have been compared or subtracted.
    comparisons: usize,
    found: PointerUse,
}

fn operand_register(instruction: &Instruction, number: u32) -> Option<Register> {
    (instruction.op_kind(number) == OpKind::Register).then(|| Register::of(instruction.op_register(number))).flatten()
}

/// The registers that an `add` or a `lea` may add up.
fn sum_operands(instruction: &Instruction) -> u16 {
    let parts = match instruction.mnemonic() {
        Mnemonic::Lea => [instruction.memory_base(), instruction.memory_index()],
        _ => [instruction.op0_register(), instruction.op1_register()],
    };
    parts.into_iter().filter_map(Register::of).fold(0, |all, register| all | register.bit())
}

fn keep(held: &mut Held, registers: u16) {
    (0..16).filter(|number| registers >> number & 1 == 0).for_each(|number| held[number] = None);
}

fn merge(one: &Held, other: &Held) -> Held {
    std::array::from_fn(|n| {
        one[n].or(other[n]).map(|value| Value { certain: value.certain && one[n] == other[n], ..value })
    })
}

impl<'t> Tracer<'t, '_> {
    /// With `arguments`, the region is a callee, and only what it is given is followed.
    fn trace(&mut self, region: RegionId, arguments: Option<Held>) {
        let own = self.survey.regions.range(region);
        let mut held = arguments.unwrap_or_default();
        // What forward jumps bring along.
        let mut ahead: BTreeMap<u64, Held> = BTreeMap::new();
        let (mut runs_on, mut far) = (true, 0);
        for instruction in instructions(self.survey, region) {
            while let Some(brought) =
                ahead.first_entry().filter(|entry| *entry.key() <= instruction.ip()).map(|entry| entry.remove())
            {
                held = if runs_on { merge(&brought, &held) } else { brought };
                runs_on = true;
            }
            if !runs_on {
                // Code that no forward jump leads to may be the body of a loop that was entered at its end.
                held = merge(&held, &Held::default());
            }
            let (flow, target) = (flow(&instruction), instruction.near_branch_target());
            let leaves = !(u64::from(own.start)..own.end.into()).contains(&target);
            let calls =
                matches!(flow, Flow::Call | Flow::IndirectCall | Flow::IndirectJump) || flow == Flow::Jump && leaves;
            let callee = calls.then(|| self.callee(&instruction));
            runs_on = !matches!(flow, Flow::Jump | Flow::IndirectJump | Flow::Return);
            let jumps_ahead = matches!(flow, Flow::Jump | Flow::Branch) && !leaves && target > instruction.ip();
            if jumps_ahead {
                ahead.entry(target).and_modify(|brought| *brought = merge(brought, &held)).or_insert(held);
            }
            // Large-model code adds such a number to a code address to reach its data.
            let is_far = instruction.code() == Code::Mov_r64_imm64;
            let adds_far = matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Lea)
                && far & sum_operands(&instruction) != 0;
            far = operand_register(&instruction, 0)
                .map_or(far, |to| if is_far { far | to.bit() } else { far & !to.bit() });
            let constant = arguments.is_none().then(|| self.constant(&instruction, &own)).flatten();
            if held.iter().all(Option::is_none) && constant.is_none() {
                continue;
            }
            let result = self.evaluate(&instruction, &held, constant.map(|address| Value { address, certain: true }));
            if let Some((callee, name)) = callee.filter(|_| arguments.is_none()) {
                self.pass(callee, name, held);
            }
            let written = match flow {
                Flow::Call if self.survey.never_returns(target as Address) => {
                    runs_on = false;
                    u16::MAX
                }
                Flow::Call | Flow::IndirectCall => CALLER_SAVED,
                Flow::Jump if jumps_ahead => 0,
                Flow::Next | Flow::Branch => self.effects.of(&instruction).written,
                _ => u16::MAX,
            };
            keep(&mut held, !written);
            if let Some((register, value)) = operand_register(&instruction, 0).zip(result.filter(|_| !adds_far)) {
                held[register.index()] = Some(value);
            }
        }
    }

    /// The region and the name of what a call or a jump leads to, as far as they are known.
    fn callee(&self, transfer: &Instruction) -> (Option<RegionId>, &'t [u8]) {
        let (survey, target) = (self.survey, transfer.near_branch_target() as Address);
        match Operand::of(transfer, 0) {
            Some(Operand::Slot(slot)) => (None, survey.slot_name(slot)),
            Some(_) => (None, &[]),
            None => (survey.regions.starting_at(target), survey.callee_name(target)),
        }
    }

    /// Whether a function, a section of code or all code ends at `address`. Elsewhere outside the
    /// known functions, an address is more likely that of an unknown one.
    fn ends_code(&self, address: Address) -> bool {
        let (regions, last) = (&self.survey.regions, address.wrapping_sub(1));
        regions.at(last).is_some_and(|region| regions.range(region).end == address)
            || regions.is_code(address) && !regions.is_code(address + 1)
            || self.survey.elf.is_end_of_text(address)
    }

    /// Whether `high` is a label that ends the code from `low` on. Far from `low`, the end of a function is
    /// more likely the start of an unknown one, if it is aligned and no padding follows.
    fn bounds(&self, low: Address, high: Address) -> bool {
        let (elf, regions) = (&self.survey.elf, &self.survey.regions);
        let is_filler = |first: Instruction| is_padding(&first) || is_trap(&first);
        let is_unknown_start = high.is_multiple_of(FUNCTION_ALIGNMENT)
            && regions.is_code(high + 1)
            && !is_filler(decoder(elf.bytes_at(high), 0).decode());
        regions.at(high).is_none() && self.ends_code(high) && !(is_unknown_start && high - low > LABELLED_BYTES)
    }

    /// The code address that an instruction itself supplies.
    fn constant(&self, instruction: &Instruction, own: &Range<Address>) -> Option<Address> {
        let (survey, regions) = (self.survey, &self.survey.regions);
        if instruction.is_ip_rel_memory_operand() {
            let place = to_address(instruction.ip_rel_memory_address())?;
            let address = match instruction.code() {
                Code::Lea_r64_m | Code::Lea_r32_m => place,
                Code::Mov_r64_rm64 | Code::Cmp_r64_rm64 | Code::Cmp_rm64_r64 if survey.elf.is_got(place) => {
                    survey.pointer_at(place)?
                }
                _ => return None,
            };
            return (regions.is_code(address) || survey.elf.is_end_of_text(address)).then_some(address);
        }
        let number = wide_immediate(instruction).and_then(to_address).filter(|_| !survey.elf.position_independent)?;
        let is_address = own.contains(&number) || regions.starting_at(number).is_some() || self.ends_code(number);
        is_address.then_some(number)
    }

    /// Notes what an instruction does with addresses, and returns the one that it produces.
    fn evaluate(&mut self, instruction: &Instruction, held: &Held, constant: Option<Value>) -> Option<Value> {
        let value = |register: Option<Register>| held[register?.index()];
        let operand = |number| value(operand_register(instruction, number));
        let index = value(Register::of(instruction.memory_index())).filter(|_| instruction.memory_index_scale() == 1);
        let pointer = value(Register::of(instruction.memory_base())).or(index);
        // A call through a pointer to a member function has a path that reads a word at the pointer less one.
        let is_virtual_call = instruction.memory_displacement64() as i64 == -1 && instruction.memory_size().size() == 8;
        if instruction.mnemonic() != Mnemonic::Lea && !is_virtual_call && has_memory_operand(instruction) {
            self.found.read.extend(pointer.map(|pointer| pointer.address..pointer.address + 1));
        }
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movq | Mnemonic::Vmovq if operand_register(instruction, 0).is_none() => {
                self.found.handed_on.extend(constant.or(operand(1)).map(|value| value.address));
                None
            }
            Mnemonic::Mov => constant.or(operand(1)),
            Mnemonic::Lea => constant.or(pointer),
            Mnemonic::Add | Mnemonic::Inc => operand(0).or(operand(1)).or(constant),
            Mnemonic::And if instruction.try_immediate(1).is_ok_and(|mask| mask == PAGE_MASK) => operand(0),
            Mnemonic::Sub | Mnemonic::Cmp => {
                let subtracts = instruction.mnemonic() == Mnemonic::Sub;
                match (operand(0), operand(1).or(constant)) {
                    (Some(first), Some(second)) => {
                        self.comparisons += usize::from(first.address != second.address);
                        let (low, high) = (first.address.min(second.address), first.address.max(second.address));
                        // Two functions' addresses are also compared after a conditional move chose one.
                        let regions = &self.survey.regions;
                        let is_end = match regions.at(high) {
                            // Two labels of one function are compared by an interpreter. A read would show by itself.
                            Some(last) => regions.range(last).start != high && regions.at(low) != Some(last),
                            None => self.bounds(low, high),
                        };
                        if subtracts || is_end {
                            self.found
                                .read
                                .push(low..if first.certain || second.certain { high } else { high.min(low + 1) });
                        }
                    }
                    (Some(one), None) | (None, Some(one)) if !subtracts => self.found.compared.push(one.address),
                    _ => {}
                }
                None
            }
            _ => None,
        }
    }

    /// Code addresses may be passed to a function.
    fn pass(&mut self, callee: Option<RegionId>, name: &[u8], mut held: Held) {
        keep(&mut held, ARGUMENTS);
        if held.iter().all(Option::is_none) || RANGE_TAKERS.contains(&name) {
            return;
        }
        let (survey, known, comparisons) = (self.survey, self.found.read.len(), self.comparisons);
        if let Some(helper) = callee.filter(|&helper| survey.regions.range(helper).len() <= HELPER_BYTES) {
            self.trace(helper, Some(held));
        }
        let passed = held.into_iter().flatten();
        self.found.handed_on.extend(passed.clone().map(|value| value.address));
        // A helper that reads from one address up to another holds the two against each other.
        let is_read = READERS.contains(&name) || self.found.read.len() > known && self.comparisons > comparisons;
        let certain = passed.clone().filter(|value| value.certain).map(|value| value.address);
        if let Some((lowest, highest)) = certain.clone().min().zip(certain.max()) {
            // A label within a function is more likely left over from a computed goto.
            let ends_at_label = self.bounds(lowest, highest);
            self.found.read.extend((is_read || ends_at_label).then_some(lowest..highest));
        }
        self.found
            .read
            .extend(passed.filter(|_| READERS.contains(&name)).map(|value| value.address..value.address + 1));
    }
}
