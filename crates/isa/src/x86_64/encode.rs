//! Encodes the few instructions that hotcold writes itself.
//!
//! Most have this form: a REX prefix with the upper bits of the registers' numbers, an opcode, a ModRM byte that
//! names a register and a register or memory operand, a SIB byte if that has an index, and a displacement.

use super::abi::ABI;
use super::decode::TESTS;
use super::registers::{R11, RAX, RCX, RSP};
use crate::model::fixup::{Code, Field, FixupKind};
use crate::model::operands::{Condition, Operand};
use crate::model::operation::{Operation, Scratch};
use crate::model::registers::Register;
use crate::model::tables::{TableForm, TableLoad};
use hotcold_ids::InputAddr;

/// A leaf function may keep data in so many bytes below the stack pointer.
const RED_ZONE: i32 = 128;
/// The REX prefix for operands of 64 bits, and the one that changes nothing and is left out.
const WIDE: u8 = 0x48;
const NARROW: u8 = 0x40;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
const PUSH_NUMBER: u8 = 0x68;
const NO_TRACK: u8 = 0x3e;
/// These take a register in their low bits.
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
const MOVE_NUMBER_NARROW: u8 = 0xb8;
/// These take a register in the ModRM byte.
const COMPARE: u8 = 0x39;
const LOAD_SIGNED: u8 = 0x63;
const LOAD: u8 = 0x8b;
const LOAD_ADDRESS: u8 = 0x8d;

/// A prefix, an opcode, and what the ModRM byte has in the place of a register: one, or more of the opcode.
#[derive(Clone, Copy)]
struct Opcode(u8, u8, u8);

const COMPARE_WITH_BYTE: Opcode = Opcode(WIDE, 0x83, 7);
const COMPARE_WITH_NUMBER: Opcode = Opcode(WIDE, 0x81, 7);
const COMPARE_NARROW_WITH_NUMBER: Opcode = Opcode(NARROW, 0x81, 7);
const MOVE_NUMBER: Opcode = Opcode(WIDE, 0xc7, 0);
const INCREMENT: Opcode = Opcode(WIDE, 0xff, 0);
const CALL_INDIRECT: Opcode = Opcode(NARROW, 0xff, 2);
const JUMP_INDIRECT: Opcode = Opcode(NARROW, 0xff, 4);
const PUSH_OPERAND: Opcode = Opcode(NARROW, 0xff, 6);

fn with(opcode: u8, register: Register) -> Opcode {
    Opcode(WIDE, opcode, register.0)
}

/// A memory or register operand whose displacement may be unknown yet.
#[derive(Clone, Copy)]
enum Place<T> {
    Known(Operand),
    Relative(T),
    /// An entry of so many bytes in a table.
    Entry(TableLoad, u8, T),
}

fn direct<T>(register: Register) -> Place<T> {
    Place::Known(Operand::Register(register))
}

struct Encoder<'e, T, P> {
    code: &'e mut Code<T>,
    pushed: P,
}

#[inline]
pub fn encode<T: Copy + From<InputAddr>>(operation: &Operation<T>, code: &mut Code<T>, pushed: impl FnMut(u32, i32)) {
    let mut out = Encoder { code, pushed };
    match *operation {
        Operation::Call(callee) => relative(out.code, CALL, callee),
        Operation::Indirect { operand, is_jump } => {
            out.instruction(if is_jump { JUMP_INDIRECT } else { CALL_INDIRECT }, Place::Known(operand), 0)
        }
        Operation::LandingMarker => out.code.bytes.extend(ABI.landing_marker),
        Operation::CompareWithAddress { operand, address, scratch } => out.compare(operand, address, scratch),
        Operation::CompareWithNumber(register, number) => {
            let (opcode, bytes) = if number < 128 { (COMPARE_WITH_BYTE, 1) } else { (COMPARE_WITH_NUMBER, 4) };
            out.instruction(opcode, direct(register), 0);
            out.code.bytes.extend(&number.to_le_bytes()[..bytes]);
        }
        // The usual `xor` would change the flags.
        Operation::Clear(register) => {
            out.with_register(MOVE_NUMBER_NARROW, register);
            out.code.bytes.extend([0; 4]);
        }
        Operation::LoadAddress(register, address) => out.load_address(register, address),
        Operation::LoadNumber(register, number) => {
            out.instruction(MOVE_NUMBER, direct(register), 4);
            out.code.bytes.extend(number.to_le_bytes());
        }
        Operation::LoadFromTable { load, form, table } => out.load_from_table(load, form, table),
        Operation::Increment(word) => out.instruction(INCREMENT, Place::Relative(word), 0),
        Operation::CompareWithZero(word) => {
            out.instruction(COMPARE_WITH_BYTE, Place::Relative(word), 1);
            out.code.bytes.push(0);
        }
        Operation::CompareOldCode { address, expected } => {
            out.instruction(COMPARE_NARROW_WITH_NUMBER, Place::Relative(address.into()), 4);
            out.code.field(FixupKind::Bytes32, expected, 0);
        }
        Operation::CallRoutine { routine, word, argument, keeps_red_zone } => {
            out.call_routine(routine, word, argument, if keeps_red_zone { RED_ZONE } else { 0 })
        }
    }
}

fn relative<T>(code: &mut Code<T>, opcode: u8, target: T) {
    code.bytes.push(opcode);
    code.field(FixupKind::Relative32, target, -4);
}

impl<T: Copy + From<InputAddr>, P: FnMut(u32, i32)> Encoder<'_, T, P> {
    /// Writes an instruction with a ModRM byte. `trailing` bytes of an immediate will follow.
    #[inline]
    fn instruction(&mut self, Opcode(rex, opcode, reg): Opcode, place: Place<T>, trailing: i32) {
        let place = if let Place::Known(Operand::Slot(slot)) = place { Place::Relative(slot.into()) } else { place };
        let (base, index) = match place {
            Place::Known(Operand::Register(register)) => (Some(register), None),
            Place::Known(Operand::Memory { base, index, .. }) => (base, index),
            Place::Entry(load, bytes, _) => (load.base.map(|base| base.0), Some((load.index, bytes))),
            _ => (None, None),
        };
        let rex =
            rex | reg >> 3 << 2 | index.map_or(0, |index| index.0.0 >> 3 << 1) | base.map_or(0, |base| base.0 >> 3);
        let bytes = &mut self.code.bytes;
        bytes.extend((rex != NARROW).then_some(rex));
        bytes.push(opcode);
        // In the place of a base, 4 calls for a SIB byte, and 5 without a displacement means that there is none.
        let low_base = base.map_or(5, |base| base.0 & 7);
        let mut addressing = |mode: u8, has_sib: bool| {
            bytes.push(mode << 6 | (reg & 7) << 3 | if has_sib { 4 } else { low_base });
            bytes.extend(has_sib.then(|| {
                index.map_or(4 << 3, |(index, scale)| (scale.ilog2() as u8) << 6 | (index.0 & 7) << 3) | low_base
            }));
        };
        let long_mode = if base.is_some() { 2 } else { 0 };
        match place {
            Place::Known(Operand::Memory { displacement, .. }) => {
                let (mode, length) = match displacement {
                    0 if low_base != 5 => (0, 0),
                    -128..128 if base.is_some() => (1, 1),
                    _ => (long_mode, 4),
                };
                addressing(mode, index.is_some() || base.is_none() || low_base == 4);
                bytes.extend(&displacement.to_le_bytes()[..length]);
            }
            Place::Known(_) => addressing(3, false),
            Place::Relative(target) => {
                addressing(0, false);
                self.code.field(FixupKind::Relative32, target, -4 - trailing);
            }
            Place::Entry(load, _, table) => {
                addressing(long_mode, true);
                self.code.field(FixupKind::Absolute32, table, -(load.base.map_or(0, |base| base.1.get()) as i32));
            }
        }
    }

    fn with_register(&mut self, opcode: u8, register: Register) {
        self.code.bytes.extend((register.0 >= 8).then_some(NARROW | 1));
        self.code.bytes.push(opcode | register.0 & 7);
    }

    fn note_pushed(&mut self, bytes: i32) {
        (self.pushed)(self.code.position(), bytes);
    }

    fn load_address(&mut self, register: Register, address: InputAddr) {
        self.instruction(with(LOAD_ADDRESS, register), Place::Relative(address.into()), 0);
    }

    fn compare(&mut self, operand: Operand, address: InputAddr, scratch: Scratch) {
        match scratch {
            Scratch::Unneeded => {
                self.instruction(COMPARE_WITH_NUMBER, Place::Known(operand), 4);
                self.code.field(FixupKind::Absolute32, address.into(), 0);
            }
            Scratch::Free(register) => {
                self.load_address(register, address);
                self.instruction(with(COMPARE, register), Place::Known(operand), 0);
            }
            Scratch::Saved => {
                // The first two seldom carry an argument, so the callee does not wait for the `pop`.
                let borrowed = [RAX, R11].into_iter().find(|&register| !operand.uses(register)).unwrap_or(RCX);
                let operand = match operand {
                    Operand::Memory { base: base @ Some(RSP), index, displacement } => {
                        Operand::Memory { base, index, displacement: displacement.wrapping_add(8) }
                    }
                    other => other,
                };
                self.with_register(PUSH, borrowed);
                self.note_pushed(8);
                self.compare(operand, address, Scratch::Free(borrowed));
                self.with_register(POP, borrowed);
                self.note_pushed(-8);
            }
        }
    }

    fn load_from_table(&mut self, load: TableLoad, form: TableForm, table: T) {
        let entry = |bytes| Place::Entry(load, bytes, table);
        let jump = |out: &mut Self, place| {
            out.code.bytes.extend(load.no_track.then_some(NO_TRACK));
            out.instruction(JUMP_INDIRECT, place, 0);
        };
        let carrier = load.into.unwrap_or(load.index);
        match (form, load.into) {
            (TableForm::Addresses, None) => jump(self, entry(8)),
            (TableForm::Addresses, Some(into)) => self.instruction(with(LOAD, into), entry(8), 0),
            (TableForm::Distances { .. }, _) => self.instruction(with(LOAD_SIGNED, carrier), entry(4), 0),
            (TableForm::Relocated { .. }, _) => {
                let base = load.base.map(|base| base.0);
                let sum = Operand::Memory { base, index: Some((carrier, 1)), displacement: 0 };
                self.instruction(with(LOAD_SIGNED, carrier), entry(4), 0);
                self.instruction(with(LOAD_ADDRESS, carrier), Place::Known(sum), 0);
                if load.into.is_none() {
                    jump(self, direct(carrier));
                }
            }
        }
    }

    /// The arguments go on the stack, and the routine pops them.
    fn call_routine(&mut self, routine: T, word: T, argument: Option<Operand>, skipped: i32) {
        self.move_stack(-skipped);
        if let Some(argument) = argument {
            self.instruction(PUSH_OPERAND, Place::Known(argument), 0);
            self.note_pushed(8);
        }
        self.code.bytes.push(PUSH_NUMBER);
        self.code.field(FixupKind::Absolute32, word, 0);
        self.note_pushed(8);
        relative(self.code, CALL, routine);
        self.note_pushed(if argument.is_some() { -16 } else { -8 });
        self.move_stack(skipped);
    }

    /// By `lea`, which keeps the flags.
    fn move_stack(&mut self, displacement: i32) {
        if displacement != 0 {
            let moved = Operand::Memory { base: Some(RSP), index: None, displacement };
            self.instruction(with(LOAD_ADDRESS, RSP), Place::Known(moved), 0);
            self.note_pushed(-displacement);
        }
    }
}

#[inline]
pub fn encode_jump(condition: Option<Condition>, is_long: bool, bytes: &mut Vec<u8>) {
    let number = |condition: Condition| {
        2 * TESTS.iter().take_while(|&&test| test != condition.test).count() as u8 + u8::from(condition.is_negated)
    };
    match (condition.map(number), is_long) {
        (None, false) => bytes.extend([SHORT_JUMP, 0]),
        (None, true) => bytes.extend([JUMP, 0, 0, 0, 0]),
        (Some(number), false) => bytes.extend([0x70 + number, 0]),
        (Some(number), true) => bytes.extend([0x0f, 0x80 + number, 0, 0, 0, 0]),
    }
}

/// `loop` and `jrcxz` reach only 128 bytes, so they lead to a jump:
///
/// ```text
/// loop 1f;  jmp 2f;  1: jmp taken;  2:
/// ```
pub fn encode_short_branch<T>(original: &[u8], taken: T, code: &mut Code<T>) {
    let [short, long] = ABI.jumps.map(|form| form.bytes as u8);
    code.bytes.extend(&original[..original.len() - 1]);
    code.bytes.extend([short, SHORT_JUMP, long]);
    relative(code, JUMP, taken);
}

pub fn long_branch_field(instruction: &[u8]) -> Option<Field> {
    let long = ABI.jumps[1];
    Some(long.field.moved((instruction.len() as u32).checked_sub(long.bytes)?))
}

/// These are the instructions that the processors' makers recommend.
pub fn encode_padding(mut length: usize, bytes: &mut Vec<u8>) {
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
    while length > 0 {
        let nop = NOPS[length.min(NOPS.len()) - 1];
        bytes.extend(nop);
        length -= nop.len();
    }
}
