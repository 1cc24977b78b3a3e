//! Sequences by which compilers, linkers and run times give away what some code is for.

use super::abi::ABI;
use super::decode::{Decoder, Instruction};
use crate::model::fixup::{Field, FixupKind};
use crate::model::idioms::{Peculiarity, SetjmpSigns};
use crate::model::operands::Operand;
use hotcold_ids::InputAddr;
use iced_x86::{Code, Mnemonic, OpKind, Register};

/// The field of the thread's control block that `-fsplit-stack` code compares the stack pointer with.
const SPLIT_STACK_LIMIT: u64 = 0x70;
const RT_SIGRETURN: u64 = 15;
const MPROTECT: u64 = 10;
const PKEY_MPROTECT: u64 = 329;
/// How far apart a compiler may put two instructions that belong together.
const SCHEDULING_REACH: usize = 16;

#[inline]
pub fn peculiarity(code: &[impl AsRef<Instruction>]) -> Option<Peculiarity> {
    let (last, before) = code.split_last().map(|(last, before)| (last.as_ref(), before))?;
    match last.code() {
        Code::Retnq | Code::Retnq_imm16 => split_stack_call(before).map(Peculiarity::SplitStack),
        Code::Syscall => match system_call_number(before)? {
            RT_SIGRETURN => Some(Peculiarity::SignalReturn),
            MPROTECT | PKEY_MPROTECT => Some(Peculiarity::Protect),
            _ => None,
        },
        Code::Xbegin_rel16 | Code::Xbegin_rel32 => Some(Peculiarity::Immovable),
        _ => match last.memory_base() {
            Register::EIP => Some(Peculiarity::Immovable),
            Register::None if last.displacement() == SPLIT_STACK_LIMIT && last.segment_prefix() == Register::FS => {
                Some(Peculiarity::SplitStack(last.address()))
            }
            _ => None,
        },
    }
}

/// The number that the last few instructions have put into `rax`, if they have.
fn system_call_number(before: &[impl AsRef<Instruction>]) -> Option<u64> {
    let mut recent = before.iter().rev().take(8).map(AsRef::as_ref);
    let writer = recent.find(|instruction| instruction.op0_register().full_register() == Register::RAX)?;
    writer.immediate().filter(|_| writer.mnemonic() == Mnemonic::Mov)
}

/// The call in this sequence. `__morestack` resumes its caller behind the `ret`, one byte after its return address.
/// The gold linker may have replaced the comparison with the stack's limit that otherwise gives this away.
///
/// ```text
/// mov $frame, %r10d;  mov $arguments, %r11d;  call __morestack;  ret
/// ```
fn split_stack_call(before: &[impl AsRef<Instruction>]) -> Option<InputAddr> {
    let [first, second, call] = before.last_chunk()?.each_ref().map(AsRef::as_ref);
    let registers = [first, second].map(|instruction| instruction.op0_register().full_register());
    let is_it =
        call.mnemonic() == Mnemonic::Call && registers.contains(&Register::R10) && registers.contains(&Register::R11);
    is_it.then(|| call.address())
}

/// glibc skips a `lock` prefix while the process has one thread:
///
/// ```text
/// je 1f;  lock;  1: cmpxchg %esi, (%rdi)
/// ```
pub fn skips_prefix(branch: &impl AsRef<Instruction>, next: &impl AsRef<Instruction>) -> bool {
    let (branch, next) = (branch.as_ref(), next.as_ref());
    branch.near_branch_target() == next.ip() + 1 && next.has_lock_prefix() && branch.is_jcc_short()
}

/// ```text
/// mov %rbp, (buffer);  mov %label, 8(buffer);  mov %rsp, 16(buffer)
/// ```
pub fn setjmp_signs(function: &[impl AsRef<Instruction>]) -> SetjmpSigns {
    let all: Vec<&Instruction> = function.iter().map(AsRef::as_ref).collect();
    let is_store = |it: &Instruction| it.mnemonic() == Mnemonic::Mov && it.op0_kind() == OpKind::Memory;
    let takes = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Mov && it.op1_register() == Register::RSP && it.op0_register() != Register::RBP
    };
    let fills = |taker: usize| {
        // Code that is not optimized moves the stack pointer to a register first.
        let stores_it = |next: &&Instruction| is_store(next) && next.op1_register() == all[taker].op0_register();
        let store = taker + usize::from(!is_store(all[taker]) && all.get(taker + 1).is_some_and(stores_it));
        let fills_first_word = |other: &&Instruction| {
            let distance = all[store].displacement().wrapping_sub(other.displacement());
            is_store(other) && other.memory_base() == all[store].memory_base() && distance == 16
        };
        let mut nearby = all.iter().take(store + SCHEDULING_REACH).skip(store.saturating_sub(SCHEDULING_REACH));
        is_store(all[store]) && nearby.any(fills_first_word)
    };
    let mut takers = (0..all.len()).filter(|&index| takes(all[index])).peekable();
    SetjmpSigns { takes_stack_pointer: takers.peek().is_some(), fills_buffer: takers.any(fills) }
}

/// A frame, the marker of its kind, a slot for the context, and the registers that C++ expects back:
///
/// ```text
/// push %rbp;  mov %rsp, %rbp;  push $kind;  sub $8, %rsp;  push %r12 ... %r15;  push %rbx
/// ```
pub fn enters_v8(function: &[u8]) -> bool {
    const AFTER_KIND: &[u8] = b"\x48\x83\xec\x08\x41\x54\x41\x55\x41\x56\x41\x57\x53";
    let frame = function.strip_prefix(ABI.landing_marker).unwrap_or(function);
    matches!(frame, [0x55, 0x48, 0x8b, 0xec, 0x6a, _, rest @ ..] if rest.starts_with(AFTER_KIND))
}

/// `jmp *slot(%rip)`, perhaps after `endbr64`.
pub fn stub_slot(bytes: &[u8], address: InputAddr) -> Option<InputAddr> {
    let jump = Decoder::new(bytes, address.get()).take(2).find(|instruction| !instruction.is_landing_marker())?;
    match jump.target_operand() {
        Some(Operand::Slot(slot)) if jump.code() == Code::Jmp_rm64 => Some(slot),
        _ => None,
    }
}

pub fn last_call(code: &[u8], end: InputAddr) -> Option<InputAddr> {
    let [0xe8, distance @ ..] = *code.last_chunk::<5>()? else { return None };
    end.checked_add_signed(i32::from_le_bytes(distance))
}

pub fn may_end_with_call(code: &[u8]) -> bool {
    // Without prefixes, an indirect call has two to seven bytes.
    let is_indirect = |last: &[u8]| {
        matches!(last, [0xff, operands, ..] if operands & 0x38 == 0x10)
            && Decoder::new(last, 0).next().is_some_and(|call| call.len() == last.len())
    };
    matches!(code, [.., 0xe8, _, _, _, _])
        || (code.len().saturating_sub(7)..code.len()).any(|at| is_indirect(&code[at..]))
}

/// `lea target(%rip), %register`
pub fn address_loads(code: &[u8], start: InputAddr, target: InputAddr) -> Vec<Field> {
    let field = |(offset, &[rex, opcode, operands, distance @ ..]): (u32, &[u8; 7])| {
        let is_load = rex & !4 == 0x48 && opcode == 0x8d && operands & 0xc7 == 5;
        let leads_there = (start + offset + 7).wrapping_add_signed(i32::from_le_bytes(distance)) == target;
        (is_load && leads_there).then_some(Field { offset: offset + 3, kind: FixupKind::Relative32, addend: -4 })
    };
    (0..).zip(code.array_windows()).filter_map(field).collect()
}
