//! The instruction sequences by which compilers jump through a table. Each may follow a check of the index:
//!
//! ```text
//! cmp $last, %edi
//! ja default
//!
//! jmp *table(,%rdi,8)              # addresses, in a file at a fixed address
//!
//! mov (%base,%rdi,8), %rax         # addresses, perhaps relocated; the jump may also read them itself
//! jmp *%rax
//!
//! movslq (%base,%rdi,4), %rax      # distances from an anchor, which is mostly the table itself
//! add %anchor, %rax
//! jmp *%rax
//! ```

use super::decode::Instruction;
use super::registers::{holding, is_high_byte, whole};
use crate::model::operands::{Effect, Operand};
use crate::model::registers::Register;
use crate::model::tables::{Bound, Change, StraightCode, TableForm, TableJump, TargetSource};
use iced_x86::{Code, ConditionCode, Mnemonic, OpKind};

/// How far before an instruction the one that prepares it is sought.
const WINDOW: usize = 24;

pub fn table_jump(code: &StraightCode<impl AsRef<Instruction>>) -> Option<TableJump> {
    Matcher(code).table_jump()
}

pub fn table_bound(code: &StraightCode<impl AsRef<Instruction>>, jump: &TableJump) -> Option<(Bound, Option<usize>)> {
    Matcher(code).bound(jump)
}

pub fn table_changes(code: &StraightCode<impl AsRef<Instruction>>, jump: &TableJump, form: TableForm) -> Vec<Change> {
    Matcher(code).changes(jump, form)
}

pub fn target_source(code: &StraightCode<impl AsRef<Instruction>>) -> TargetSource {
    let matcher = Matcher(code);
    let Some(Operand::Register(target)) = matcher.at(code.jump).operand(0) else { return TargetSource::Memory };
    let Some(writer) = matcher.writer(target, code.jump).map(|writer| matcher.at(writer)) else {
        return TargetSource::Unknown;
    };
    match writer.mnemonic() {
        Mnemonic::Mov if writer.op1_register().is_gpr() => TargetSource::Unknown,
        Mnemonic::Mov | Mnemonic::Pop => TargetSource::Memory,
        _ => TargetSource::Computed,
    }
}

struct Matcher<'m, I>(&'m StraightCode<'m, I>);

impl<I: AsRef<Instruction>> Matcher<'_, I> {
    fn at(&self, position: usize) -> &Instruction {
        self.0.instructions[position].as_ref()
    }

    /// The positions of the instructions that always run just before one, nearest first.
    fn before(&self, position: usize) -> impl Iterator<Item = usize> {
        (self.0.first..position).rev().take(WINDOW)
    }

    /// The last instruction in the same block that changes `register`.
    fn writer(&self, register: Register, before: usize) -> Option<usize> {
        let mut in_block = self.before(before).take_while(|&position| position >= self.0.first_in_block);
        in_block.find(|&position| self.0.effects[position].written.contains(register))
    }

    /// The same, if nothing else sees the value on the way.
    fn private_writer(&self, register: Register, before: usize) -> Option<usize> {
        let writer = self.writer(register, before)?;
        self.0.effects[writer + 1..before].iter().all(|effect| !effect.read.contains(register)).then_some(writer)
    }

    fn table_jump(&self) -> Option<TableJump> {
        let jump = self.0.jump;
        let shape = |load: usize, operand: u32, entry_bytes: u8, anchor| match self.at(load).operand(operand)? {
            Operand::Memory { base, index: Some((index, scale)), displacement }
                if scale == entry_bytes && base != Some(index) =>
            {
                let into = (load != jump).then(|| whole(self.at(load).op0_register())).flatten();
                Some(TableJump { load, jump, base, displacement, index, into, anchor })
            }
            _ => None,
        };
        if self.at(jump).code() != Code::Jmp_rm64 {
            return None;
        }
        let Operand::Register(target) = self.at(jump).operand(0)? else { return shape(jump, 0, 8, None) };
        let last = self.private_writer(target, jump)?;
        let (first, second) = match (self.at(last).code(), self.at(last).operand(1)) {
            (Code::Mov_r64_rm64, _) => return shape(last, 1, 8, None),
            (Code::Add_rm64_r64 | Code::Add_r64_rm64, Some(Operand::Register(other))) => (target, other),
            (Code::Lea_r64_m, Some(Operand::Memory { base: Some(base), index: Some((index, 1)), displacement: 0 })) => {
                (base, index)
            }
            _ => return None,
        };
        [(first, second), (second, first)].into_iter().find_map(|(entry, anchor)| {
            let load =
                self.private_writer(entry, last).filter(|&load| self.at(load).code() == Code::Movsxd_r64_rm32)?;
            let touched = |effect: &Effect| (effect.read | effect.written & !effect.replaced).contains(entry);
            let seen_later = entry != target && self.0.effects[last + 1..jump].iter().any(touched);
            shape(load, 1, 4, Some((last, anchor))).filter(|_| entry != anchor && !seen_later)
        })
    }

    fn changes(&self, found: &TableJump, form: TableForm) -> Vec<Change> {
        let Some(target) = whole(self.at(found.jump).op0_register()) else {
            // Without a register of its own, the copy turns the index into the address.
            return matches!(form, TableForm::Relocated { .. })
                .then_some(Change::Index(found.index))
                .into_iter()
                .collect();
        };
        let sum = found.anchor.map_or(found.load, |anchor| anchor.0);
        let survives = |entry: &Register| {
            *entry != target
                && self.0.effects[sum + 1..found.jump].iter().all(|effect| !effect.written.contains(*entry))
        };
        [Change::Target(target)].into_iter().chain(found.into.filter(survives).map(Change::Distance)).collect()
    }

    /// Where the upper half of `register` is cleared before `position`, as any 32-bit result clears it.
    fn upper_half_cleared(&self, register: Register, position: usize) -> Option<usize> {
        use Mnemonic::{Add, And, Dec, Inc, Lea, Mov, Movsx, Movzx, Or, Rol, Ror, Shr, Sub, Xor};
        let mut before = self.before(position);
        let writer = before.find(|&position| self.0.effects[position].written.contains(register))?;
        let instruction = self.at(writer);
        let is_plain = matches!(
            instruction.mnemonic(),
            Mov | Movzx | Movsx | Lea | Add | Sub | And | Or | Xor | Inc | Dec | Shr | Rol | Ror
        );
        (is_plain && instruction.op0_register().is_gpr32()).then_some(writer)
    }

    /// What the code before the load says of the index, and the position from which on that is proven, if it is.
    fn bound(&self, found: &TableJump) -> Option<(Bound, Option<usize>)> {
        // The index is the value of so many low bytes of this register.
        let (mut register, mut bytes) = (found.index, 8);
        let (mut bound, mut first) = (None, found.load);
        // Set while going back from a branch to its comparison: what to add to the compared number.
        let mut inclusive = None;
        for position in self.before(found.load) {
            let instruction = self.at(position);
            let low_part = |part| holding(part).filter(|_| !is_high_byte(part));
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
                let proof =
                    if compared >= bytes { Some(position) } else { self.upper_half_cleared(register, position) };
                return Some((Bound { values: values.min(bound.unwrap_or(u64::MAX)), is_tight: true }, proof));
            }
            if !self.0.effects[position].written.contains(register) {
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
                    first = position;
                    break;
                }
                Mnemonic::Movzx => {
                    bytes = bytes.min(source_bytes);
                    (bound, first) = (Some(1 << (8 * bytes)), position);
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
