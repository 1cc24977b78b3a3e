//! The instruction sequences by which compilers jump through a table.

use crate::function::{Change, TableForm};
use crate::x86_64::listing::Listing;
use crate::x86_64::values::Effect;
use crate::x86_64::{Flow, Operand, Register};
use iced_x86::{Code, ConditionCode, Mnemonic, OpKind};

/// How far before a jump its load and its bound are sought.
const WINDOW: usize = 24;

#[derive(Clone, Copy)]
pub struct Shape {
    pub load: usize,
    pub jump: usize,
    pub base: Option<Register>,
    pub displacement: i32,
    pub index: Register,
    /// Receives the entry, unless the jump reads it itself.
    pub into: Option<Register>,
    /// For a table of distances, the line that adds the anchor and the register that holds it.
    pub anchor: Option<(usize, Register)>,
}

/// How many values an index can have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bound {
    pub values: u64,
    /// It comes from a comparison, and so is the table's length. A mask may allow far more.
    pub is_tight: bool,
}

pub struct Matcher<'l> {
    pub listing: &'l Listing,
    pub effects: &'l [Effect],
}

impl Matcher<'_> {
    fn in_block_before(&self, line: usize) -> impl Iterator<Item = usize> {
        self.listing
            .straight_before(line)
            .take(WINDOW)
            .take_while(|&before| self.listing.lines[before].flow == Flow::Next)
    }

    /// The last line in the same block that changes `register`.
    pub fn writer(&self, register: Register, before: usize) -> Option<usize> {
        self.in_block_before(before).find(|&line| self.effects[line].written & register.bit() != 0)
    }

    /// The same, if nothing else sees the value on the way.
    fn private_writer(&self, register: Register, before: usize) -> Option<usize> {
        let writer = self.writer(register, before)?;
        self.effects[writer + 1..before].iter().all(|effect| effect.read & register.bit() == 0).then_some(writer)
    }

    pub fn shape(&self, jump: usize) -> Option<Shape> {
        let instructions = &self.listing.instructions;
        let shape =
            |load: usize, operand: u32, entry_bytes: u8, anchor| match Operand::of(&instructions[load], operand)? {
                Operand::Memory { base, index: Some((index, scale)), displacement }
                    if scale == entry_bytes && base != Some(index) =>
                {
                    let into = (load != jump).then(|| Register::whole(instructions[load].op0_register())).flatten();
                    Some(Shape { load, jump, base, displacement, index, into, anchor })
                }
                _ => None,
            };
        if instructions[jump].code() != Code::Jmp_rm64 {
            return None;
        }
        let Operand::Register(target) = Operand::of(&instructions[jump], 0)? else { return shape(jump, 0, 8, None) };
        let last = self.private_writer(target, jump)?;
        let (first, second) = match (instructions[last].code(), Operand::of(&instructions[last], 1)) {
            (Code::Mov_r64_rm64, _) => return shape(last, 1, 8, None),
            (Code::Add_rm64_r64 | Code::Add_r64_rm64, Some(Operand::Register(other))) => (target, other),
            (Code::Lea_r64_m, Some(Operand::Memory { base: Some(base), index: Some((index, 1)), displacement: 0 })) => {
                (base, index)
            }
            _ => return None,
        };
        [(first, second), (second, first)].into_iter().find_map(|(entry, anchor)| {
            let load =
                self.private_writer(entry, last).filter(|&load| instructions[load].code() == Code::Movsxd_r64_rm32)?;
            let touched = |effect: &Effect| (effect.read | effect.written & !effect.replaced) & entry.bit() != 0;
            let seen_later = entry != target && self.effects[last + 1..jump].iter().any(touched);
            shape(load, 1, 4, Some((last, anchor))).filter(|_| entry != anchor && !seen_later)
        })
    }

    /// The registers that hold something else after the jump if it reads a copy of its table.
    pub fn changes(&self, shape: &Shape, form: TableForm) -> Vec<Change> {
        let Some(target) = Register::whole(self.listing.instructions[shape.jump].op0_register()) else {
            // Without a register of its own, the copy turns the index into the address.
            return matches!(form, TableForm::Relocated { .. })
                .then_some(Change::Index(shape.index))
                .into_iter()
                .collect();
        };
        let sum = shape.anchor.map_or(shape.load, |anchor| anchor.0);
        let survives = |entry: &Register| {
            *entry != target && self.effects[sum + 1..shape.jump].iter().all(|effect| effect.written & entry.bit() == 0)
        };
        [Change::Target(target)].into_iter().chain(shape.into.filter(survives).map(Change::Distance)).collect()
    }

    /// Where the upper half of `register` is cleared before `line`, as any 32-bit result clears it.
    fn upper_half_cleared(&self, register: Register, line: usize) -> Option<usize> {
        use Mnemonic::{Add, And, Dec, Inc, Lea, Mov, Movsx, Movzx, Or, Rol, Ror, Shr, Sub, Xor};
        let mut before = self.listing.straight_before(line).take(WINDOW);
        let writer = before.find(|&line| self.effects[line].written & register.bit() != 0)?;
        let instruction = &self.listing.instructions[writer];
        let is_plain = matches!(
            instruction.mnemonic(),
            Mov | Movzx | Movsx | Lea | Add | Sub | And | Or | Xor | Inc | Dec | Shr | Rol | Ror
        );
        (is_plain && instruction.op0_register().is_gpr32()).then_some(writer)
    }

    /// What the code before the load says of the index, and the line from which on that is proven, if it is.
    pub fn bound(&self, shape: &Shape) -> Option<(Bound, Option<usize>)> {
        // The index is the value of so many low bytes of this register.
        let (mut register, mut bytes) = (shape.index, 8);
        let (mut bound, mut first) = (None, shape.load);
        // Set while going back from a branch to its comparison: what to add to the compared number.
        let mut inclusive = None;
        for line in self.listing.straight_before(shape.load).take(WINDOW) {
            let instruction = &self.listing.instructions[line];
            let low_part = |part: iced_x86::Register| {
                Register::of(part).filter(|_| !(iced_x86::Register::AH..=iced_x86::Register::BH).contains(&part))
            };
            let covers = low_part(instruction.op0_register()) == Some(register)
                && instruction.op0_register().size() >= bytes.min(4);
            let immediate = instruction.try_immediate(1).ok().filter(|_| instruction.op_count() == 2);
            if instruction.is_jcc_short_or_near() {
                inclusive = inclusive.or(match instruction.condition_code() {
                    ConditionCode::a => Some(1),
                    ConditionCode::ae => Some(0),
                    _ => None,
                });
            } else if instruction.rflags_modified() != 0
                && let Some(extra) = inclusive.take()
                && let Some(limit) = immediate.filter(|_| covers && instruction.mnemonic() == Mnemonic::Cmp)
            {
                let compared = instruction.op0_register().size();
                let values = (limit & u64::MAX >> (64 - 8 * compared)).saturating_add(extra);
                let proof = if compared >= bytes { Some(line) } else { self.upper_half_cleared(register, line) };
                return Some((Bound { values: values.min(bound.unwrap_or(u64::MAX)), is_tight: true }, proof));
            }
            if self.effects[line].written & register.bit() == 0 {
                continue;
            }
            let source_bytes = if instruction.op1_kind() == OpKind::Register {
                instruction.op1_register().size()
            } else {
                instruction.memory_size().size()
            };
            match instruction.mnemonic() {
                _ if !covers => break,
                Mnemonic::And => {
                    bound = immediate.map(|mask| mask.saturating_add(1)).into_iter().chain(bound).min();
                    first = line;
                    break;
                }
                Mnemonic::Movzx => {
                    bytes = bytes.min(source_bytes);
                    (bound, first) = (Some(1 << (8 * bytes)), line);
                }
                Mnemonic::Mov => bytes = bytes.min(instruction.op0_register().size()),
                _ => break,
            }
            let Some(source) = low_part(instruction.op1_register()) else { break };
            register = source;
        }
        bound.map(|values| (Bound { values, is_tight: false }, Some(first)))
    }
}
