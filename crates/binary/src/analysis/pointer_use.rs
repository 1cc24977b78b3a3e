//! Follows the code addresses that a function takes, to see whether it does more than call them.
//!
//! One pass in the order of addresses carries, for each register, an address that it may hold.
//! A read through such an address costs the one function there. Only addresses that are certain can
//! span a range, since two that come from different paths may never meet in a real run.

use super::binary::Binary;
use super::inspect::instructions;
use super::regions::RegionId;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::{Computation, Effects, Flow, Instruction, Operand, Operator, Register, RegisterSet, RegisterValues};
use std::collections::BTreeMap;
use std::ops::Range;

/// A callee up to this size is followed too.
const HELPER_BYTES: usize = 1024;
/// The code between two labels of one source file is shorter than this.
const LABELLED_BYTES: u32 = 1 << 16;
const FUNCTION_ALIGNMENT: u32 = 16;

/// Library functions that read the bytes which their arguments point at, or prepare to change them.
const READERS: [&[u8]; 10] =
    [b"mprotect", b"memcpy", b"memmove", b"memcmp", b"bcmp", b"__memcpy_chk", b"memmem", b"write", b"fwrite", b"crc32"];
/// Those that take a range of code and never look at its bytes.
const RANGE_TAKERS: [&[u8]; 4] = [b"monstartup", b"__monstartup", b"profil", b"sprofil"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Value {
    address: InputAddr,
    /// It is held on every path that leads here.
    certain: bool,
}

type Held = RegisterValues<Value>;

#[derive(Default)]
pub struct PointerUse {
    /// The code that is read through a register, or measured.
    pub read: Vec<Range<InputAddr>>,
    /// The addresses that are stored, or passed to a function.
    pub handed_on: Vec<InputAddr>,
    /// The addresses that are compared with something that is no known address.
    pub compared: Vec<InputAddr>,
}

pub fn find(binary: &Binary, region: RegionId) -> PointerUse {
    let mut tracer = Tracer { binary, effects: binary.arch().effects(), comparisons: 0, found: PointerUse::default() };
    tracer.trace(region, None);
    tracer.found.read.retain(|range| !range.is_empty());
    tracer.found
}

struct Tracer<'t, 'a> {
    binary: &'t Binary<'a>,
    effects: Effects,
    /// How often two code addresses have been compared or subtracted.
    comparisons: usize,
    found: PointerUse,
}

/// Where two paths meet, a register may hold what it holds on either.
fn merge(mut one: Held, other: &Held) -> Held {
    one.merge(other, |one, other| one.or(other).map(|value| Value { certain: value.certain && one == other, ..value }));
    one
}

/// Whether an instruction adds one of the registers `far` to something.
fn adds_one_of(far: RegisterSet, instruction: &Instruction, computation: Computation) -> bool {
    let summands = match (computation.operator, instruction.memory()) {
        (Operator::LoadAddress, Some(memory)) => [memory.base, memory.index.map(|index| index.0)],
        (Operator::Add, _) => [computation.first, computation.second],
        _ => return false,
    };
    summands.into_iter().flatten().any(|register| far.contains(register))
}

impl<'t> Tracer<'t, '_> {
    /// With `arguments`, the region is a callee, and only what it is given is followed.
    fn trace(&mut self, region: RegionId, arguments: Option<Held>) {
        let own = self.binary.regions.range(region);
        let mut held = arguments.unwrap_or_default();
        // What forward jumps bring along.
        let mut ahead: BTreeMap<InputAddr, Held> = BTreeMap::new();
        // Large-model code adds a far number to a code address to reach its data.
        let (mut runs_on, mut far) = (true, RegisterSet::NONE);
        for instruction in instructions(self.binary, region) {
            let (at, flow, target) = (instruction.address(), instruction.flow(), instruction.target());
            while let Some(brought) = ahead.first_entry().filter(|entry| *entry.key() <= at).map(|it| it.remove()) {
                held = if runs_on { merge(brought, &held) } else { brought };
                runs_on = true;
            }
            if !runs_on {
                // Code that no forward jump leads to may be the body of a loop that was entered at its end.
                held = merge(held, &Held::default());
            }
            let leaves = !own.contains(&target);
            runs_on = !matches!(flow, Flow::Jump | Flow::IndirectJump | Flow::Return);
            let jumps_ahead = matches!(flow, Flow::Jump | Flow::Branch) && !leaves && target > at;
            if jumps_ahead {
                ahead.entry(target).and_modify(|brought| *brought = merge(*brought, &held)).or_insert(held);
            }
            let computation = instruction.computation();
            let adds_far = !far.is_empty() && adds_one_of(far, &instruction, computation);
            let first = computation.first.map(RegisterSet::of).unwrap_or_default();
            far = if computation.operator == Operator::MoveFar { far | first } else { far & !first };
            let constant = arguments.is_none().then(|| self.constant(&instruction, &own)).flatten();
            if held.is_empty() && constant.is_none() {
                continue;
            }
            let result = self.evaluate(&instruction, &held, constant.map(|address| Value { address, certain: true }));
            if arguments.is_none() && (flow.is_call() || flow == Flow::IndirectJump || flow == Flow::Jump && leaves) {
                let (callee, name) = self.callee(&instruction);
                self.pass(callee, name, held);
            }
            let written = match flow {
                Flow::Call if self.binary.never_returns(target) => {
                    runs_on = false;
                    RegisterSet::ALL
                }
                Flow::Call | Flow::IndirectCall => self.binary.elf.abi().caller_saved,
                Flow::Jump if jumps_ahead => RegisterSet::NONE,
                Flow::Next | Flow::Branch => self.effects.of(&instruction).written,
                _ => RegisterSet::ALL,
            };
            held.step(written, computation.first.zip(result.filter(|_| !adds_far)));
        }
    }

    /// The region and the name of what a call or a jump leads to, as far as they are known.
    fn callee(&self, transfer: &Instruction) -> (Option<RegionId>, &'t [u8]) {
        let (binary, target) = (self.binary, transfer.target());
        match transfer.target_operand() {
            Some(Operand::Slot(slot)) => (None, binary.slot_name(slot)),
            Some(_) => (None, &[]),
            None => (binary.regions.starting_at(target), binary.callee_name(target)),
        }
    }

    /// Whether a function, a section of code or all code ends at `address`. Elsewhere outside the
    /// known functions, an address is more likely that of an unknown one.
    fn ends_code(&self, address: InputAddr) -> bool {
        let (regions, last) = (&self.binary.regions, address.saturating_sub(1));
        regions.at(last).is_some_and(|region| regions.range(region).end == address)
            || regions.is_code(address) && !regions.is_code(address + 1)
            || self.binary.elf.is_end_of_text(address)
    }

    /// Whether `high` is a label that ends the code from `low` on. Far from `low`, the end of a function is
    /// more likely the start of an unknown one, if it is aligned and no padding follows.
    fn bounds(&self, low: InputAddr, high: InputAddr) -> bool {
        let (elf, regions) = (&self.binary.elf, &self.binary.regions);
        let is_filler = |first: Instruction| first.is_padding() || first.is_trap();
        let is_unknown_start = high.is_aligned(FUNCTION_ALIGNMENT)
            && regions.is_code(high + 1)
            && !elf.arch.decode(elf.bytes_at(high), high).next().is_some_and(is_filler);
        regions.at(high).is_none() && self.ends_code(high) && !(is_unknown_start && high - low > LABELLED_BYTES)
    }

    /// The code address that an instruction itself supplies.
    fn constant(&self, instruction: &Instruction, own: &Range<InputAddr>) -> Option<InputAddr> {
        let (binary, regions) = (self.binary, &self.binary.regions);
        if let Some(place) = instruction.relative_address() {
            let address = match InputAddr::checked(place)? {
                place if instruction.takes_address() => place,
                place if instruction.reads_word() && binary.elf.is_got(place) => binary.pointer_at(place)?,
                _ => return None,
            };
            return (regions.is_code(address) || binary.elf.is_end_of_text(address)).then_some(address);
        }
        let number =
            InputAddr::checked(instruction.wide_immediate()?.0).filter(|_| !binary.elf.position_independent)?;
        let is_address = own.contains(&number) || regions.starting_at(number).is_some() || self.ends_code(number);
        is_address.then_some(number)
    }

    /// Notes what an instruction does with addresses, and returns the one that it produces.
    fn evaluate(&mut self, instruction: &Instruction, held: &Held, constant: Option<Value>) -> Option<Value> {
        let value = |register: Option<Register>| held.get(register?);
        let Computation { operator, first, second } = instruction.computation();
        let (first, second, memory) = (value(first), value(second), instruction.memory());
        let pointer = memory.and_then(|it| value(it.base).or(value(it.index.filter(|it| it.1 == 1).map(|it| it.0))));
        // A call through a pointer to a member function has a path that reads a word at the pointer less one.
        let is_virtual_call = memory.is_some_and(|memory| memory.displacement as i64 == -1 && memory.bytes == 8);
        if operator != Operator::LoadAddress && !is_virtual_call {
            self.found.read.extend(pointer.map(|pointer| pointer.address.byte()));
        }
        match operator {
            Operator::Store => {
                self.found.handed_on.extend(constant.or(second).map(|value| value.address));
                None
            }
            Operator::Move | Operator::MoveFar => constant.or(second),
            Operator::LoadAddress => constant.or(pointer),
            Operator::Add | Operator::Increment => first.or(second).or(constant),
            Operator::AlignToPage => first,
            Operator::Subtract | Operator::Compare => {
                let subtracts = operator == Operator::Subtract;
                match (first, second.or(constant)) {
                    (Some(first), Some(second)) => {
                        self.comparisons += usize::from(first.address != second.address);
                        let (low, high) = (first.address.min(second.address), first.address.max(second.address));
                        // Two functions' addresses are also compared after a conditional move chose one.
                        let regions = &self.binary.regions;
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
        held.forget(!self.binary.elf.abi().arguments);
        if held.is_empty() || RANGE_TAKERS.contains(&name) {
            return;
        }
        let (binary, known, comparisons) = (self.binary, self.found.read.len(), self.comparisons);
        if let Some(helper) = callee.filter(|&helper| binary.regions.range(helper).size() <= HELPER_BYTES) {
            self.trace(helper, Some(held));
        }
        let passed = held.values().collect::<Vec<_>>().into_iter();
        self.found.handed_on.extend(passed.clone().map(|value| value.address));
        // A helper that reads from one address up to another holds the two against each other.
        let is_read = READERS.contains(&name) || self.found.read.len() > known && self.comparisons > comparisons;
        let certain = passed.clone().filter(|value| value.certain).map(|value| value.address);
        if let Some((lowest, highest)) = certain.clone().min().zip(certain.max()) {
            // A label within a function is more likely left over from a computed goto.
            let ends_at_label = self.bounds(lowest, highest);
            self.found.read.extend((is_read || ends_at_label).then_some(lowest..highest));
        }
        self.found.read.extend(passed.filter(|_| READERS.contains(&name)).map(|value| value.address.byte()));
    }
}
