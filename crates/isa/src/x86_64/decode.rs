//! Answers the questions of [`crate::Instruction`] from what iced-x86 has decoded.

use super::abi::ABI;
use super::registers::{holding, whole};
use crate::model::fixup::{Field, FixupKind};
use crate::model::idioms::StackGuess;
use crate::model::operands::{Assignment, Computation, Condition, Flow, Memory, Operand, Operator, Source, Test};
use crate::model::registers::Flags;
use hotcold_ids::{Address, InputAddr};
use iced_x86::{Code, ConditionCode, DecoderOptions, FlowControl, Formatter, GasFormatter, Mnemonic, OpKind, Register};
use std::ops::Deref;

/// Conditions are encoded in this order, each followed by its negation.
pub const TESTS: [Test; 8] = [
    Test::Overflow,
    Test::Below,
    Test::Equal,
    Test::BelowOrEqual,
    Test::Negative,
    Test::Parity,
    Test::Less,
    Test::LessOrEqual,
];
const PAGE_MASK: u64 = !0xfff;

pub struct Decoder<'c>(iced_x86::Decoder<'c>);

impl<'c> Decoder<'c> {
    pub fn new(bytes: &'c [u8], address: u32) -> Self {
        Self(iced_x86::Decoder::with_ip(64, bytes, address.into(), DecoderOptions::NONE))
    }

    pub fn address_field(&self, last: &Instruction) -> Field {
        let offset = match last.memory_base() {
            Register::RIP => self.0.get_constant_offsets(last).displacement_offset(),
            _ => last.len() - 4,
        };
        // Distances count from the end of the instruction, which an immediate may lie before.
        Field { offset: offset as u32, kind: FixupKind::Relative32, addend: offset as i32 - last.len() as i32 }
    }
}

impl Iterator for Decoder<'_> {
    type Item = Instruction;

    #[inline]
    fn next(&mut self) -> Option<Instruction> {
        self.0.can_decode().then(|| Instruction(self.0.decode()))
    }
}

#[derive(Clone, Copy)]
pub struct Instruction(iced_x86::Instruction);

impl Deref for Instruction {
    type Target = iced_x86::Instruction;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The flow of control.
impl Instruction {
    pub fn address<S>(&self) -> Address<S> {
        Address::new(self.ip32())
    }

    pub fn end<S>(&self) -> Address<S> {
        Address::new(self.next_ip32())
    }

    pub fn text(&self) -> String {
        let (mut formatter, mut text) = (GasFormatter::new(), String::new());
        formatter.options_mut().set_uppercase_hex(false);
        formatter.options_mut().set_branch_leading_zeros(false);
        formatter.format(self, &mut text);
        text
    }

    #[inline]
    pub fn flow(&self) -> Flow {
        match self.flow_control() {
            FlowControl::Call if self.is_call_near() => Flow::Call,
            FlowControl::IndirectCall => Flow::IndirectCall,
            FlowControl::UnconditionalBranch => Flow::Jump,
            FlowControl::ConditionalBranch => Flow::Branch,
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::Return => Flow::Return,
            FlowControl::Exception if self.is_invalid() => Flow::Invalid,
            _ => Flow::Next,
        }
    }

    pub fn target<S>(&self) -> Address<S> {
        Address::new(self.near_branch_target() as u32)
    }

    /// `loop` and `jrcxz` have none.
    pub fn condition(&self) -> Option<Condition> {
        let number = self.is_jcc_short_or_near().then(|| self.condition_code() as usize - ConditionCode::o as usize)?;
        Some(Condition { test: TESTS[number / 2], is_negated: number % 2 == 1 })
    }

    pub fn target_operand(&self) -> Option<Operand> {
        matches!(self.code(), Code::Call_rm64 | Code::Jmp_rm64).then(|| self.operand(0))?
    }

    /// `notrack` is encoded as the prefix of the data segment.
    pub fn has_no_track(&self) -> bool {
        self.segment_prefix() == Register::DS
    }

    pub fn is_plain_return(&self) -> bool {
        self.code() == Code::Retnq
    }

    #[inline]
    pub fn is_padding(&self) -> bool {
        self.mnemonic() == Mnemonic::Nop
    }

    #[inline]
    pub fn is_trap(&self) -> bool {
        matches!(self.code(), Code::Ud2 | Code::Int3 | Code::Hlt)
    }

    pub fn is_landing_marker(&self) -> bool {
        self.code() == Code::Endbr64
    }
}

/// The flags.
impl Instruction {
    #[inline]
    pub fn flags_read(&self) -> Flags {
        Flags(self.rflags_read() as u8) & ABI.status_flags
    }

    #[inline]
    pub fn flags_killed(&self) -> Flags {
        use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
        let modified = Flags(self.rflags_modified() as u8) & ABI.status_flags;
        if modified.is_empty() {
            return modified;
        }
        // A shift by zero bits, or a string comparison of zero bytes, leaves the flags as they were.
        let count_may_be_zero = match self.mnemonic() {
            Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd => {
                self.op_kind(self.op_count() - 1) == OpKind::Register
            }
            _ => self.is_string_instruction(),
        };
        let enters_kernel = matches!(self.code(), Code::Syscall | Code::Int_imm8 | Code::Int3);
        if count_may_be_zero || enters_kernel { Flags::NONE } else { modified }
    }

    pub fn changes_flags(&self) -> bool {
        self.rflags_modified() != 0
    }

    pub fn saves_flags(&self) -> bool {
        self.mnemonic() == Mnemonic::Pushfq
    }
}

/// The operands.
impl Instruction {
    /// The whole register or the word in operand `number`, unless reading it needs a prefix.
    pub fn operand(&self, number: u32) -> Option<Operand> {
        let optional = |register| if register == Register::None { Some(None) } else { whole(register).map(Some) };
        match self.op_kind(number) {
            OpKind::Register => whole(self.op_register(number)).map(Operand::Register),
            OpKind::Memory if matches!(self.segment_prefix(), Register::FS | Register::GS) => None,
            OpKind::Memory if self.memory_base() == Register::RIP => {
                self.memory_displacement64().try_into().ok().map(InputAddr::new).map(Operand::Slot)
            }
            OpKind::Memory => Some(Operand::Memory {
                base: optional(self.memory_base())?,
                index: optional(self.memory_index())?.map(|index| (index, self.memory_index_scale() as u8)),
                displacement: (self.memory_displacement64() as i64).try_into().ok()?,
            }),
            _ => None,
        }
    }

    #[inline]
    pub fn relative_address(&self) -> Option<u64> {
        (self.memory_base() == Register::RIP).then(|| self.memory_displacement64())
    }

    pub fn displacement(&self) -> u64 {
        self.memory_displacement64()
    }

    pub fn has_memory_operand(&self) -> bool {
        self.op_kinds().any(|kind| kind == OpKind::Memory)
    }

    #[inline]
    pub fn memory(&self) -> Option<Memory> {
        self.has_memory_operand().then(|| Memory {
            base: holding(self.memory_base()),
            index: holding(self.memory_index()).map(|index| (index, self.memory_index_scale() as u8)),
            displacement: self.memory_displacement64(),
            bytes: self.memory_size().size(),
        })
    }

    pub fn immediate(&self) -> Option<u64> {
        self.try_immediate(1).ok()
    }

    /// An immediate is the last operand, and takes the last bytes.
    #[inline]
    pub fn wide_immediate(&self) -> Option<(u64, u32)> {
        let last = self.op_count().checked_sub(1)?;
        let bytes = match self.op_kind(last) {
            OpKind::Immediate32 | OpKind::Immediate32to64 => 4,
            OpKind::Immediate64 => 8,
            _ => return None,
        };
        Some((self.0.immediate(last), self.len() as u32 - bytes))
    }

    pub fn takes_address(&self) -> bool {
        self.mnemonic() == Mnemonic::Lea
    }

    pub fn reads_word(&self) -> bool {
        matches!(self.code(), Code::Mov_r64_rm64 | Code::Cmp_r64_rm64 | Code::Cmp_rm64_r64)
    }

    pub fn assignment(&self) -> Option<Assignment> {
        let from = match self.code() {
            Code::Lea_r64_m => Source::Constant(self.relative_address()?),
            // Writing the low half of a register clears the rest.
            Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 => Source::Constant(self.immediate()?),
            Code::Mov_r64_rm64 | Code::Mov_rm64_r64 => Source::Operand(self.operand(1)?),
            _ => return None,
        };
        Some(Assignment { to: holding(self.op0_register()).map(Operand::Register).or_else(|| self.operand(0))?, from })
    }

    pub fn computation(&self) -> Computation {
        let [first, second] = [self.op0_register(), self.op1_register()].map(holding);
        let operator = match self.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movq | Mnemonic::Vmovq if first.is_none() => Operator::Store,
            Mnemonic::Mov if self.code() == Code::Mov_r64_imm64 => Operator::MoveFar,
            Mnemonic::Mov => Operator::Move,
            Mnemonic::Lea => Operator::LoadAddress,
            Mnemonic::Add => Operator::Add,
            Mnemonic::Inc => Operator::Increment,
            Mnemonic::Sub => Operator::Subtract,
            Mnemonic::Cmp => Operator::Compare,
            Mnemonic::And if self.immediate() == Some(PAGE_MASK) => Operator::AlignToPage,
            _ => Operator::Other,
        };
        Computation { operator, first, second }
    }
}

/// The stack.
impl Instruction {
    pub fn uses_stack(&self) -> bool {
        let registers = [self.op0_register(), self.op1_register(), self.op2_register(), self.memory_base()];
        self.is_stack_instruction()
            || registers.iter().any(|register| register.full_register() == Register::RSP)
            || self.code() == Code::Syscall
    }

    pub fn frame_access(&self) -> Option<(u8, i32)> {
        let (unwinding, displacement) = (&ABI.unwinding, self.memory_displacement32() as i32);
        match self.memory_base() {
            _ if self.code() == Code::Pop_r64 => Some((unwinding.stack_pointer, 0)),
            _ if self.takes_address() || self.memory_index() != Register::None => None,
            Register::RSP => Some((unwinding.stack_pointer, displacement)),
            Register::RBP => Some((unwinding.frame_pointer, displacement)),
            _ => None,
        }
    }

    /// The return address lies where the stack pointer pointed at the entry, and one word above a frame pointer.
    #[inline]
    pub fn seems_to_touch_return_address(&self, stack: &mut StackGuess) -> bool {
        let displacement = self.memory_displacement64() as i64;
        let at_slot = match self.memory_base() {
            Register::RSP => displacement == stack.depth,
            Register::RBP => stack.has_frame_pointer && displacement == 8,
            _ => false,
        };
        let sets_stack = self.op0_register() == Register::RSP;
        match self.code() {
            Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => stack.depth += 8,
            Code::Pop_r64 => stack.depth -= 8,
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if sets_stack => stack.depth += self.0.immediate(1) as i64,
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if sets_stack => stack.depth -= self.0.immediate(1) as i64,
            Code::Mov_rm64_r64 | Code::Mov_r64_rm64 if self.op1_register() == Register::RSP => {
                stack.has_frame_pointer |= self.op0_register() == Register::RBP
            }
            // What follows an epilogue belongs to the body again.
            Code::Call_rel32_64 | Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 | Code::Retnq
                if stack.depth <= 0 =>
            {
                stack.depth = stack.settled
            }
            _ if stack.settled == 0 && self.flow_control() != FlowControl::Next => stack.settled = stack.depth,
            _ => {}
        }
        let pops_it = self.code() == Code::Pop_r64 && stack.depth == -8 && stack.settled == 0;
        // Compilers make a memory fence, or probe the stack, by an `or` that changes nothing at its top.
        pops_it || at_slot && self.memory_size().size() == 8 && !matches!(self.mnemonic(), Mnemonic::Lea | Mnemonic::Or)
    }
}
