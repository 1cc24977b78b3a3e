//! The few things that hotcold writes instructions of its own for.

use super::operands::Operand;
use super::registers::Register;
use super::tables::{TableForm, TableLoad};
use hotcold_ids::InputAddr;

/// One step of new code, which may take several instructions. `T` names something whose address is not known yet.
///
/// A comparison changes the flags. Nothing else does, unless it says so.
#[derive(Clone, Copy, Debug)]
pub enum Operation<T> {
    Call(T),
    Indirect {
        operand: Operand,
        is_jump: bool,
    },
    /// See [`crate::Abi::landing_marker`].
    LandingMarker,
    CompareWithAddress {
        operand: Operand,
        address: InputAddr,
        scratch: Scratch,
    },
    CompareWithNumber(Register, u32),
    Clear(Register),
    LoadAddress(Register, InputAddr),
    LoadNumber(Register, i32),
    /// Reads the copy of a table in place of the original. The base register keeps its value.
    LoadFromTable {
        load: TableLoad,
        form: TableForm,
        table: T,
    },
    /// Adds one to a word. It may change the flags.
    Increment(T),
    CompareWithZero(T),
    /// Compares four bytes of the old code with those that `expected` stands for.
    CompareOldCode {
        address: InputAddr,
        expected: T,
    },
    /// Calls a counting routine with a word's number and perhaps one more argument. The bytes right below the stack
    /// pointer, which a leaf function may use, are stepped over if `keeps_red_zone`.
    CallRoutine {
        routine: T,
        word: T,
        argument: Option<Operand>,
        keeps_red_zone: bool,
    },
}

/// How a comparison gets hold of an address.
#[derive(Clone, Copy, Debug)]
pub enum Scratch {
    /// The file is loaded at a fixed address, so that is a number.
    Unneeded,
    /// In a register that is saved on the stack meanwhile. No register is free under every calling convention.
    Saved,
    /// In this register, which is left holding it.
    Free(Register),
}
