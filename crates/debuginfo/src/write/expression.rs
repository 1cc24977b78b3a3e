//! Repeats location expressions: the small stack programs by which a debugger finds a variable.
//!
//! Registers and stack are the same in both copies, so only what refers to the old unit changes,
//! except in a callee that now runs in its caller's frame.

use super::buffer::{Bytes, Hole};
use super::context::{Context, IMPORT, register};
use super::writer::Writer;
use crate::bytes::Put;
use crate::error::Result;
use crate::file::Reader;
use crate::read::Die;
use gimli::{DieReference, Operation, UnitOffset, constants as dw};

const NESTING_LIMIT: u32 = 4;

impl<'a> Writer<'_, 'a> {
    /// `None` if the value cannot be found in the new code.
    pub(super) fn expression(&mut self, context: &Context<'_, 'a>, old: Reader<'a>) -> Result<Option<Bytes>> {
        let mut out = Bytes::default();
        Ok(self.operations(&mut out, context, old, 0)?.filter(|()| out.data.len() <= u16::MAX.into()).map(|()| out))
    }

    fn operations(
        &mut self,
        out: &mut Bytes,
        context: &Context<'_, 'a>,
        old: Reader<'a>,
        depth: u32,
    ) -> Result<Option<()>> {
        // Where each operation was and is, and where each branch ends and led.
        let (mut rest, mut starts, mut branches) = (old, Vec::new(), Vec::new());
        let is_branching = old.iter().any(|byte| [dw::DW_OP_bra.0, dw::DW_OP_skip.0].contains(byte));
        while !rest.is_empty() {
            let start = rest.offset_from(old);
            starts.extend(is_branching.then_some((start as i64, out.data.len())));
            let Ok(operation) = Operation::parse(&mut rest, context.source.unit.encoding()) else { return Ok(None) };
            let end = rest.offset_from(old);
            if let Operation::Bra { target } | Operation::Skip { target } = operation {
                branches.push((out.data.len() + 3, end as i64 + i64::from(target)));
            }
            if depth > NESTING_LIMIT || self.operation(out, context, operation, &old[start..end], depth)?.is_none() {
                return Ok(None);
            }
        }
        starts.extend(is_branching.then_some((old.len() as i64, out.data.len())));
        Ok(branches.into_iter().try_for_each(|(end, target)| {
            let to = starts[starts.binary_search_by_key(&target, |start| start.0).ok()?].1;
            out.data[end - 2..end].copy_from_slice(&i16::try_from(to as i64 - end as i64).ok()?.to_le_bytes());
            Some(())
        }))
    }

    fn operation(
        &mut self,
        out: &mut Bytes,
        context: &Context<'_, 'a>,
        operation: Operation<Reader<'a>>,
        bytes: &[u8],
        depth: u32,
    ) -> Result<Option<()>> {
        let (source, opcode) = (context.source, bytes[0]);
        let arch = self.plan.code.arch;
        let inlining = context.code.and_then(|code| code.inlining.as_ref());
        let here = |offset: UnitOffset| Die { source, offset: offset.0 };
        let on_stack = |out: &mut Bytes, offset: i64| {
            out.data.push(dw::DW_OP_breg0.0 + arch.stack_pointer.0 as u8);
            out.data.signed(offset);
        };
        let mut typed = |out: &mut Bytes, before: &[u8], base: UnitOffset| {
            out.data.extend_from_slice(before);
            out.hole(Hole::EntryLeb128(self.want(here(base), IMPORT)), 0);
        };
        match (operation, inlining) {
            (Operation::FrameOffset { offset }, Some(inlining)) => {
                return Ok(inlining.frame_base.map(|base| on_stack(out, base.wrapping_add(offset))));
            }
            (Operation::CallFrameCFA, Some(_)) => on_stack(out, 0),
            (Operation::RegisterOffset { register, offset, base_type: UnitOffset(0) }, Some(_))
                if register == arch.stack_pointer =>
            {
                on_stack(out, offset.wrapping_sub(arch.pushed_by_call))
            }
            (Operation::Register { register }, Some(_)) if register == arch.stack_pointer => return Ok(None),
            (Operation::ParameterRef { .. }, Some(_)) => return Ok(None),
            (Operation::EntryValue { expression }, Some(inlining)) => {
                let wanted = register(source, expression);
                return match inlining.arguments.iter().find(|argument| Some(argument.0) == wanted) {
                    Some(&(_, caller, value)) => self.operations(out, &Context::plain(caller), value, depth + 1),
                    None => Ok(None),
                };
            }
            (Operation::EntryValue { expression }, None) => {
                let mut inner = Bytes::default();
                out.data.push(opcode);
                return Ok(self
                    .operations(&mut inner, context, expression, depth + 1)?
                    .map(|()| out.append_counted(&inner)));
            }
            (Operation::AddressIndex { index }, _) => {
                out.data.push(dw::DW_OP_addr.0);
                out.data.fixed(source.dwarf.address(&source.unit, index)?, 8);
            }
            (Operation::ConstantIndex { index }, _) => {
                out.data.push(dw::DW_OP_const8u.0);
                out.data.fixed(source.dwarf.address(&source.unit, index)?, 8);
            }
            (Operation::Deref { base_type, size, .. }, _) if base_type.0 != 0 => typed(out, &[opcode, size], base_type),
            (Operation::Convert { base_type } | Operation::Reinterpret { base_type }, _) if base_type.0 != 0 => {
                typed(out, &[opcode], base_type)
            }
            (Operation::RegisterOffset { register, base_type, .. }, _) if base_type.0 != 0 => {
                out.data.push(opcode);
                out.data.unsigned(register.0.into());
                typed(out, &[], base_type);
            }
            (Operation::TypedLiteral { base_type, value }, _) => {
                typed(out, &[opcode], base_type);
                out.data.push(value.len() as u8);
                out.data.extend_from_slice(&value);
            }
            (Operation::ParameterRef { offset }, None) => {
                out.data.push(opcode);
                out.hole(Hole::Entry(self.want(here(offset), IMPORT)), 0);
            }
            (Operation::Call { offset }, _) => {
                let target = match offset {
                    DieReference::UnitRef(offset) => here(offset),
                    DieReference::DebugInfoRef(offset) => self.input.die_at(source, offset.0)?,
                };
                out.data.push(dw::DW_OP_call4.0);
                out.hole(Hole::Entry(self.variable(context, target)), 0);
            }
            (Operation::VariableValue { offset } | Operation::ImplicitPointer { value: offset, .. }, _) => {
                // In a split unit, GCC leaves the offset at zero.
                if offset.0 == 0 {
                    return Ok(None);
                }
                out.data.push(opcode);
                out.hole(Hole::FarEntry(self.variable(context, self.input.die_at(source, offset.0)?)), 0);
                if let Operation::ImplicitPointer { byte_offset, .. } = operation {
                    out.data.signed(byte_offset);
                }
            }
            _ => out.data.extend_from_slice(bytes),
        }
        Ok(Some(()))
    }
}
