//! What single x86-64 instructions do.

use super::operands::{STATUS_FLAGS, flags_modified, is_tracked, same_first_operand};
use crate::isa::{Flow, Locations, Operation};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// `jmp rel32`.
pub const JUMP_BYTES: usize = 5;
/// `lea rel32(%rip), %reg`.
const ADDRESS_LOAD_BYTES: usize = 7;

fn last_four_bytes(instruction: &Instruction) -> Range<u64> {
    instruction.next_ip() - 4..instruction.next_ip()
}

impl Operation for Instruction {
    fn address(&self) -> u64 {
        self.ip()
    }

    fn size(&self) -> usize {
        self.len()
    }

    fn next_address(&self) -> u64 {
        self.next_ip()
    }

    fn is_valid(&self) -> bool {
        !self.is_invalid()
    }

    #[inline]
    fn flow(&self) -> Flow {
        match self.flow_control() {
            FlowControl::Next => Flow::Next,
            FlowControl::UnconditionalBranch => Flow::Jump,
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::ConditionalBranch => Flow::Branch,
            FlowControl::Return => Flow::Return,
            FlowControl::Call => Flow::Call,
            FlowControl::IndirectCall => Flow::IndirectCall,
            FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
            FlowControl::XbeginXabortXend => Flow::Transaction,
        }
    }

    fn has_target(&self) -> bool {
        self.op0_kind() == OpKind::NearBranch64
    }

    fn target_address(&self) -> u64 {
        self.near_branch_target()
    }

    fn is_padding(&self) -> bool {
        matches!(self.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64)
    }

    fn is_marker(&self) -> bool {
        self.code() == Code::Endbr64
    }

    fn is_direct_jump(&self) -> bool {
        self.is_jmp_short_or_near()
    }

    fn is_forward(&self) -> bool {
        self.code() == Code::Jmp_rel32_64 && self.len() == JUMP_BYTES
    }

    fn is_direct_call(&self) -> bool {
        self.is_call_near()
    }

    fn is_indirect_jump(&self) -> bool {
        self.is_jmp_near_indirect()
    }

    fn is_indirect_call(&self) -> bool {
        self.is_call_near_indirect()
    }

    fn is_plain_return(&self) -> bool {
        self.code() == Code::Retnq
    }

    fn may_stop(&self) -> bool {
        matches!(self.flow(), Flow::Call | Flow::IndirectCall | Flow::Trap) || self.mnemonic() == Mnemonic::Hlt
    }

    #[inline]
    fn hands_flags_on(&self) -> bool {
        match self.mnemonic() {
            Mnemonic::Hlt => false,
            Mnemonic::Syscall | Mnemonic::Int | Mnemonic::Xend => true,
            _ => matches!(self.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch),
        }
    }

    fn is_pc_relative(&self) -> bool {
        self.is_ip_rel_memory_operand()
    }

    fn slot(&self) -> Option<u64> {
        (self.memory_base() == Register::RIP).then(|| self.memory_displacement64())
    }

    fn is_indexed(&self) -> bool {
        self.memory_index().is_gpr64()
    }

    fn may_fault_on_target(&self) -> bool {
        self.op0_kind() == OpKind::Memory && self.memory_base() != Register::RIP
    }

    fn names_stack_pointer(&self) -> bool {
        let operands = [0, 1, 2, 3].map(|number| self.op_register(number));
        operands.into_iter().chain([self.memory_base()]).any(|register| register.full_register() == Register::RSP)
    }

    fn needs_own_frame(&self) -> bool {
        self.is_stack_instruction() || self.names_stack_pointer()
    }

    fn flags_read(&self) -> Locations {
        Locations::from(self.rflags_read()) & STATUS_FLAGS
    }

    /// A shift or a repeated instruction leaves the flags alone if its count is zero, and the kernel restores them.
    fn flags_replaced(&self) -> Locations {
        let modified = flags_modified(self);
        let may_keep = || match self.mnemonic() {
            Mnemonic::Sal | Mnemonic::Shl | Mnemonic::Shr | Mnemonic::Sar => self.op1_kind() == OpKind::Register,
            Mnemonic::Rol | Mnemonic::Ror | Mnemonic::Rcl | Mnemonic::Rcr => self.op1_kind() == OpKind::Register,
            Mnemonic::Shld | Mnemonic::Shrd => self.op2_kind() == OpKind::Register,
            Mnemonic::Syscall | Mnemonic::Int | Mnemonic::Int3 => true,
            _ => self.is_string_instruction(),
        };
        if modified == 0 || may_keep() { 0 } else { modified }
    }

    fn saves_flags(&self) -> bool {
        self.mnemonic() == Mnemonic::Pushfq
    }

    #[inline]
    fn is_twin(&self, copy: &Self) -> bool {
        match self.flow_control() {
            FlowControl::ConditionalBranch if self.is_jcc_short_or_near() => copy.is_jcc_short_or_near(),
            FlowControl::ConditionalBranch => self.code() == copy.code(),
            FlowControl::Call if self.is_call_near() => copy.is_call_near(),
            FlowControl::IndirectBranch => self.code() == copy.code() && self.has_same_operand(copy),
            _ => self == copy,
        }
    }

    #[inline]
    fn is_inverted_by(&self, copy: &Self) -> Option<bool> {
        if self.condition_code() == copy.condition_code() {
            return Some(false);
        }
        let mut inverse = *self;
        inverse.negate_condition_code();
        (inverse.condition_code() == copy.condition_code()).then_some(true)
    }

    fn has_same_operand(&self, copy: &Self) -> bool {
        same_first_operand(self, copy) && is_tracked(self) == is_tracked(copy)
    }

    fn target_field(&self) -> Option<Range<u64>> {
        (self.is_call_near() || self.is_jmp_near() || self.is_jcc_near()).then(|| last_four_bytes(self))
    }

    fn address_field(&self) -> Option<(u64, Range<u64>)> {
        (self.code() == Code::Lea_r64_m && self.is_ip_rel_memory_operand() && self.len() == ADDRESS_LOAD_BYTES)
            .then(|| (self.ip_rel_memory_address(), last_four_bytes(self)))
    }
}
