//! Which repetition of some old entries is being written.

use super::buffer::Label;
use crate::arch::Arch;
use crate::code::Map;
use crate::file::Reader;
use crate::read::{Die, Entry, Source, Value};
use gimli::{Operation, Register, constants as dw};

/// The repetition of a whole entry that describes no code.
pub const IMPORT: u32 = 0;
/// The repetition of a function's name alone.
pub const DECLARATION: u32 = u32::MAX;
/// An abstract instance of a function that has no entry, named by its symbol.
pub const SYMBOL: u32 = u32::MAX - 1;
/// A label at the entry of a function's copy.
pub const ENTRY: u32 = u32::MAX - 2;

/// Whose entries are being repeated.
#[derive(Clone, Copy)]
pub struct Context<'c, 'a> {
    pub source: &'a Source<'a>,
    pub code: Option<&'c Instance<'c, 'a>>,
}

/// A function's code, in its own copy or in a caller's.
pub struct Instance<'c, 'a> {
    pub function: Die<'a>,
    pub entry: u64,
    pub repetition: u32,
    pub map: &'c Map,
    pub inlining: Option<Inlining<'a>>,
}

impl<'a> Context<'_, 'a> {
    pub fn plain(source: &'a Source<'a>) -> Self {
        Self { source, code: None }
    }

    pub fn label(&self, entry: &Entry) -> Label {
        ((self.source.id, entry.offset.0), self.code.map_or(IMPORT, |code| code.repetition))
    }
}

/// How a callee's frame looks from its caller's.
pub struct Inlining<'a> {
    /// The distance of the callee's frame base from the stack pointer.
    pub frame_base: Option<i64>,
    /// The caller's unit, and what the caller says was in each register at the call.
    pub arguments: Vec<(Register, &'a Source<'a>, Reader<'a>)>,
}

fn only_operation<'a>(source: &Source, mut bytes: Reader<'a>) -> Option<Operation<Reader<'a>>> {
    Operation::parse(&mut bytes, source.unit.encoding()).ok().filter(|_| bytes.is_empty())
}

/// The register that an expression names, if that is all it does.
pub fn register(source: &Source, bytes: Reader) -> Option<Register> {
    if let Operation::Register { register } = only_operation(source, bytes)? { Some(register) } else { None }
}

impl<'a> Inlining<'a> {
    pub fn new(arch: &Arch, source: &Source, callee: &Entry<'a>) -> Self {
        let base = callee.attr_value(dw::DW_AT_frame_base).and_then(|base: Value| base.exprloc_value());
        let frame_base = match base.and_then(|base| only_operation(source, base.0)) {
            Some(Operation::CallFrameCFA) => Some(0),
            Some(Operation::Register { register }) if register == arch.stack_pointer => Some(-arch.pushed_by_call),
            _ => None,
        };
        Self { frame_base, arguments: Vec::new() }
    }
}
