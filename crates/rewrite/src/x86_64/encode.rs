//! The few instructions that hotcold writes itself.

use super::runtime::Routine;
use super::{Condition, Operand, Register};
use crate::Address;
use crate::body::Body;
use crate::chunk::{Chunk, Fixup, Target};
use crate::function::{Dispatch, TableForm};

pub const JUMP_BYTES: u32 = 5;
pub const SHORT_JUMP_BYTES: u32 = 2;
pub const BRANCH_BYTES: u32 = 6;
pub const TRAP: u8 = 0xcc;
pub const JUMP: u8 = 0xe9;
/// A leaf function may keep data in so many bytes below the stack pointer.
const RED_ZONE: i32 = 128;

const WIDE: u8 = 0x48;
const NARROW: u8 = 0x40;

/// A memory or register operand whose displacement may be unknown yet.
#[derive(Clone, Copy)]
enum Place {
    Known(Operand),
    Relative(Target),
    /// In a table, with a base register that holds `base_value`.
    Indexed {
        base: Option<Register>,
        base_value: Address,
        index: (Register, u8),
        table: Target,
    },
}

/// Writes an instruction with a ModRM byte. `trailing` bytes of immediate will follow.
fn instruction(body: &mut Body, rex: u8, opcode: u8, reg: u8, place: Place, trailing: u32) {
    let place =
        if let Place::Known(Operand::Slot(slot)) = place { Place::Relative(Target::Fixed(slot)) } else { place };
    let (base, index) = match place {
        Place::Known(Operand::Register(register)) => (Some(register), None),
        Place::Known(Operand::Memory { base, index, .. }) => (base, index),
        Place::Indexed { base, index, .. } => (base, Some(index)),
        _ => (None, None),
    };
    let rex = rex | reg >> 3 << 2 | index.map_or(0, |index| index.0.0 >> 3 << 1) | base.map_or(0, |base| base.0 >> 3);
    body.bytes.extend((rex != NARROW).then_some(rex));
    body.bytes.push(opcode);
    let low_base = base.map_or(5, |base| base.0 & 7);
    let mut addressing = |mode: u8, scaled: bool| {
        body.bytes.push(mode << 6 | (reg & 7) << 3 | if scaled { 4 } else { low_base });
        body.bytes.extend(scaled.then(|| {
            index.map_or(4 << 3, |(index, scale)| (scale.ilog2() as u8) << 6 | (index.0 & 7) << 3) | low_base
        }));
    };
    let long_mode = if base.is_some() { 2 } else { 0 };
    match place {
        Place::Known(Operand::Memory { displacement, .. }) => {
            let (mode, bytes) = match displacement {
                0 if low_base != 5 => (0, 0),
                -128..128 if base.is_some() => (1, 1),
                _ => (long_mode, 4),
            };
            addressing(mode, index.is_some() || base.is_none() || low_base == 4);
            body.bytes.extend(&displacement.to_le_bytes()[..bytes]);
        }
        Place::Known(_) => addressing(3, false),
        Place::Relative(target) => {
            addressing(0, false);
            body.field(|at| Fixup::from_end(at, target, trailing));
        }
        Place::Indexed { base_value, table, .. } => {
            addressing(long_mode, true);
            body.field(|at| Fixup::from_anchor(at, table, base_value));
        }
    }
}

fn relative(body: &mut Body, opcode: u8, target: Target) {
    body.bytes.push(opcode);
    body.field(|at| Fixup::from_end(at, target, 0));
}

pub fn call(body: &mut Body, target: Target) {
    relative(body, 0xe8, target);
}

pub fn indirect(body: &mut Body, operand: Operand, is_jump: bool) {
    instruction(body, NARROW, 0xff, if is_jump { 4 } else { 2 }, Place::Known(operand), 0);
}

/// Compares an operand with a function's address. Position-independent code needs a register for
/// that, and no register is free under every calling convention, so one is saved on the stack.
pub fn compare_with_function(body: &mut Body, operand: Operand, function: Address, position_independent: bool) {
    if !position_independent {
        instruction(body, WIDE, 0x81, 7, Place::Known(operand), 4);
        return body.field(|at| Fixup::from_anchor(at, Target::Fixed(function), 0));
    }
    // The first two seldom carry an argument, so the callee does not wait for the `pop`.
    let unused = [Register::RAX, Register::R11].into_iter().find(|&register| !operand.uses(register));
    let borrowed = unused.unwrap_or(Register::RCX);
    let stack = |body: &mut Body, opcode: u8, bytes: i32| {
        body.bytes.extend((borrowed.0 >= 8).then_some(NARROW | 1));
        body.bytes.push(opcode | borrowed.0 & 7);
        body.pushed(bytes);
    };
    let operand = match operand {
        Operand::Memory { base: base @ Some(Register::RSP), index, displacement } => {
            Operand::Memory { base, index, displacement: displacement.wrapping_add(8) }
        }
        other => other,
    };
    stack(body, 0x50, 8);
    compare_by_register(body, operand, function, borrowed);
    stack(body, 0x58, -8);
}

/// Compares an operand with a function's address, which it leaves in `register`.
pub fn compare_by_register(body: &mut Body, operand: Operand, function: Address, register: Register) {
    load_address(body, register, function);
    instruction(body, WIDE, 0x39, register.0, Place::Known(operand), 0);
}

/// Clears a register and keeps the flags.
pub fn clear(body: &mut Body, register: Register) {
    body.bytes.extend((register.0 >= 8).then_some(NARROW | 1));
    body.bytes.extend([0xb8 | register.0 & 7, 0, 0, 0, 0]);
}

pub fn load_address(body: &mut Body, register: Register, address: Address) {
    instruction(body, WIDE, 0x8d, register.0, Place::Relative(Target::Fixed(address)), 0);
}

pub fn load_number(body: &mut Body, register: Register, number: i32) {
    instruction(body, WIDE, 0xc7, 0, Place::Known(Operand::Register(register)), 4);
    body.bytes.extend(number.to_le_bytes());
}

pub fn compare_index(body: &mut Body, index: Register, number: u32) {
    let (opcode, bytes) = if number < 128 { (0x83, 1) } else { (0x81, 4) };
    instruction(body, WIDE, opcode, 7, Place::Known(Operand::Register(index)), 0);
    body.bytes.extend(&number.to_le_bytes()[..bytes]);
}

/// Reads the copy of a table in place of the original. The base register keeps its value.
pub fn dispatch(body: &mut Body, dispatch: &Dispatch, form: TableForm) {
    let Dispatch { base, base_value, index, into, .. } = *dispatch;
    let entry =
        |bytes| Place::Indexed { base, base_value, index: (index, bytes), table: Target::Table(dispatch.table) };
    let jump = |body: &mut Body, place| {
        body.bytes.extend(dispatch.no_track.then_some(0x3e));
        instruction(body, NARROW, 0xff, 4, place, 0);
    };
    let carrier = into.unwrap_or(index);
    match (form, into) {
        (TableForm::Addresses, None) => jump(body, entry(8)),
        (TableForm::Addresses, Some(into)) => instruction(body, WIDE, 0x8b, into.0, entry(8), 0),
        (TableForm::Distances { .. }, _) => instruction(body, WIDE, 0x63, carrier.0, entry(4), 0),
        (TableForm::Relocated { .. }, _) => {
            instruction(body, WIDE, 0x63, carrier.0, entry(4), 0);
            instruction(
                body,
                WIDE,
                0x8d,
                carrier.0,
                Place::Known(Operand::Memory { base, index: Some((carrier, 1)), displacement: 0 }),
                0,
            );
            if into.is_none() {
                jump(body, Place::Known(Operand::Register(carrier)));
            }
        }
    }
}

/// Writes `loop` or `jrcxz`, given without its displacement, so that it reaches any target.
pub fn short_branch(body: &mut Body, opcode: &[u8], taken: Target) {
    body.bytes.extend(opcode);
    body.bytes.extend([SHORT_JUMP_BYTES as u8, 0xeb, JUMP_BYTES as u8]);
    relative(body, JUMP, taken);
}

/// Changes the flags.
pub fn increment(body: &mut Body, word: Target) {
    instruction(body, WIDE, 0xff, 0, Place::Relative(word), 0);
}

/// Compares four bytes of the old code with what the output has there.
pub fn compare_old_code(body: &mut Body, address: Address) {
    instruction(body, NARROW, 0x81, 7, Place::Relative(Target::Fixed(address)), 4);
    body.field(|at| Fixup::from_anchor(at, Target::OldBytes(address), 0));
}

pub fn compare_with_zero(body: &mut Body, word: u32) {
    instruction(body, WIDE, 0x83, 7, Place::Relative(Target::Word(word)), 1);
    body.bytes.push(0);
}

/// Calls a counting routine, which changes no register and pops its arguments.
pub fn call_routine(
    body: &mut Body,
    routine: Routine,
    word_number: Target,
    argument: Option<Operand>,
    keep_red_zone: bool,
) {
    let move_stack = |body: &mut Body, displacement: i32| {
        if keep_red_zone {
            instruction(
                body,
                WIDE,
                0x8d,
                Register::RSP.0,
                Place::Known(Operand::Memory { base: Some(Register::RSP), index: None, displacement }),
                0,
            );
            body.pushed(-displacement);
        }
    };
    move_stack(body, -RED_ZONE);
    if let Some(argument) = argument {
        instruction(body, NARROW, 0xff, 6, Place::Known(argument), 0);
        body.pushed(8);
    }
    body.bytes.push(0x68);
    body.field(|at| Fixup::from_anchor(at, word_number, 0));
    body.pushed(8);
    call(body, Target::Routine(routine));
    body.pushed(if argument.is_some() { -16 } else { -8 });
    move_stack(body, RED_ZONE);
}

pub fn short_jump(chunk: &mut Chunk, condition: Option<Condition>, distance: i8) {
    chunk.bytes.extend([condition.map_or(0xeb, |condition| 0x70 + condition.0), distance as u8]);
}

/// Writes all of a jump but its four-byte distance.
pub fn long_jump_opcode(chunk: &mut Chunk, condition: Option<Condition>) {
    match condition {
        Some(condition) => chunk.bytes.extend([0x0f, 0x80 + condition.0]),
        None => chunk.bytes.push(JUMP),
    }
}

/// The vendors' recommended instructions that do nothing.
pub fn pad(chunk: &mut Chunk, mut bytes: usize) {
    const NOPS: [&[u8]; 10] = [
        b"\x90",
        b"\x66\x90",
        b"\x0f\x1f\x00",
        b"\x0f\x1f\x40\x00",
        b"\x0f\x1f\x44\0\0",
        b"\x66\x0f\x1f\x44\0\0",
        b"\x0f\x1f\x80\0\0\0\0",
        b"\x0f\x1f\x84\0\0\0\0\0",
        b"\x66\x0f\x1f\x84\0\0\0\0\0",
        b"\x66\x2e\x0f\x1f\x84\0\0\0\0\0",
    ];
    while bytes > 0 {
        let nop = NOPS[bytes.min(NOPS.len()) - 1];
        chunk.bytes.extend(nop);
        bytes -= nop.len();
    }
}
