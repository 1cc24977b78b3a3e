//! Repeats attributes in forms that mean the same in the new unit.

use super::buffer::NewEntry;
use super::context::{Context, DECLARATION, ENTRY, IMPORT};
use super::writer::Writer;
use crate::bytes::Put;
use crate::error::Result;
use crate::file::Reader;
use crate::read::{Die, Entry, Input, Source, Value};
use gimli::{Attribute, DwAt, constants as dw};

/// How far a type is followed in search of an array.
const TYPE_DEPTH: usize = 8;

impl<'a> Writer<'_, 'a> {
    /// Repeats all attributes but those that give the addresses of code.
    pub(super) fn attributes(&mut self, new: &mut NewEntry, context: &Context<'_, 'a>, old: &Entry<'a>) -> Result<()> {
        if context.source.is_split() && old.has_attr(dw::DW_AT_signature) && !old.has_attr(dw::DW_AT_name) {
            let name = self.input.text(Die { source: context.source, offset: old.offset.0 }, dw::DW_AT_name);
            name.into_iter().for_each(|name| new.text(dw::DW_AT_name, name));
        }
        old.attrs().iter().try_for_each(|attribute| match attribute.name() {
            dw::DW_AT_abstract_origin if old.tag == dw::DW_TAG_GNU_call_site => self.callee(new, context, attribute),
            dw::DW_AT_call_origin => self.callee(new, context, attribute),
            _ => self.attribute(new, context, attribute),
        })
    }

    pub(super) fn attribute(
        &mut self,
        new: &mut NewEntry,
        context: &Context<'_, 'a>,
        attribute: &Attribute<Reader<'a>>,
    ) -> Result<()> {
        let (name, source) = (attribute.name(), context.source);
        match (name, attribute.value()) {
            (
                dw::DW_AT_low_pc | dw::DW_AT_high_pc | dw::DW_AT_ranges | dw::DW_AT_entry_pc | dw::DW_AT_start_scope,
                _,
            )
            | (dw::DW_AT_call_return_pc | dw::DW_AT_call_pc | dw::DW_AT_sibling, _)
            | (dw::DW_AT_GNU_locviews | dw::DW_AT_GNU_entry_view, _) => {}
            (_, Value::FileIndex(file)) => {
                let number = source.home.and_then(|home| self.files.number(home, file));
                number.into_iter().for_each(|number| new.number(name, number.into()));
            }
            (_, Value::Exprloc(expression)) => {
                if let Some(place) = self.expression(context, expression.0)? {
                    new.add(name, dw::DW_FORM_exprloc).append_counted(&place);
                }
            }
            (_, value @ (Value::LocationListsRef(_) | Value::DebugLocListsIndex(_))) => {
                self.locations(new, context, name, value)?
            }
            (_, value) => match self.input.target(source, value)? {
                Some(target) => self.reference(new, context, name, target),
                None => constant(new, source, attribute)?,
            },
        }
        Ok(())
    }

    fn locations(&mut self, new: &mut NewEntry, context: &Context<'_, 'a>, name: DwAt, value: Value<'a>) -> Result<()> {
        let source = context.source;
        let Some((code, old)) = context.code.zip(source.dwarf.attr_locations_offset(&source.unit, value)?) else {
            return Ok(());
        };
        let mut list = Vec::new();
        for (span, expression) in source.locations(old)? {
            let spans = match span == (code.entry..code.entry) {
                // An empty range holds at the entry. gdb heeds that only for a whole function, so an
                // inlined one gets a byte.
                true => code
                    .map
                    .start_of(code.entry)
                    .map(|at| at..at + u64::from(code.inlining.is_some()))
                    .into_iter()
                    .collect(),
                false => code.map.spans(&[span]),
            };
            if !spans.is_empty() {
                list.extend(self.expression(context, expression)?.map(|place| (spans, place)));
            }
        }
        if !list.is_empty() {
            self.out.list_locations(new, name, &list);
        }
        Ok(())
    }

    fn reference(&mut self, new: &mut NewEntry, context: &Context<'_, 'a>, name: DwAt, target: Die<'a>) {
        match name {
            dw::DW_AT_type | dw::DW_AT_containing_type | dw::DW_AT_import | dw::DW_AT_friend
                if !has_variable_bounds(context.source, target) && far(self.input, new, name, target) => {}
            dw::DW_AT_type | dw::DW_AT_containing_type | dw::DW_AT_import | dw::DW_AT_friend => {
                let signature = target.read().ok().and_then(|entry| entry.attr_value(dw::DW_AT_signature));
                let definition = signature.and_then(|signature| self.input.target(target.source, signature).ok()?);
                new.reference(name, self.want(definition.unwrap_or(target), IMPORT))
            }
            dw::DW_AT_abstract_origin | dw::DW_AT_specification | dw::DW_AT_call_parameter => {
                new.reference(name, self.want(target, IMPORT))
            }
            // What is left of the entry is a declaration, which debuggers complete by its name.
            dw::DW_AT_signature => {}
            _ => new.reference(name, self.variable(context, target)),
        }
    }

    /// Names the callee of a call site. A debugger trusts the call's arguments only if that entry has the very
    /// address that was called.
    fn callee(
        &mut self,
        new: &mut NewEntry,
        context: &Context<'_, 'a>,
        attribute: &Attribute<Reader<'a>>,
    ) -> Result<()> {
        let Some(target) = self.input.target(context.source, attribute.value())? else {
            return constant(new, context.source, attribute);
        };
        let (name, code, entry) = (attribute.name(), self.plan.code, target.read()?);
        let copy = match target.source.spans(&entry)?.first() {
            Some(first) => code.function_at(first.start).filter(|&copy| code.functions[copy].entry() == first.start),
            None if entry.has_attr(dw::DW_AT_declaration) => {
                let symbol = self.input.linkage_name(target).or_else(|| self.input.text(target, dw::DW_AT_name));
                symbol.and_then(|symbol| code.function_named(symbol))
            }
            None => None,
        };
        match (copy.filter(|&copy| code.functions[copy].has_copy()), self.copies.get(&target.key())) {
            (Some(copy), Some(&repetition)) if code.functions[copy].fragments.len() == 1 => {
                new.reference(name, (target.key(), repetition))
            }
            // gdb would take each fragment for an entry, and a symbol may lead it to the old code.
            (Some(copy), _) => new.reference(dw::DW_AT_call_origin, self.want_for_function(copy, ENTRY)),
            _ if far(self.input, new, name, target) => {}
            _ => new.reference(name, self.want(target, DECLARATION)),
        }
        Ok(())
    }
}

/// Whether a type may be an array whose length is a variable. It must then be repeated, as the old entry
/// of that variable has a location in old code only.
fn has_variable_bounds(user: &Source, mut die: Die) -> bool {
    if die.source.id != user.id || !user.outline().is_ok_and(|outline| outline.has_variable_bounds) {
        return false;
    }
    for _ in 0..TYPE_DEPTH {
        let Ok(entry) = die.read() else { break };
        if entry.tag == dw::DW_TAG_array_type {
            return true;
        }
        let Some(Value::UnitRef(next)) = entry.attr_value(dw::DW_AT_type) else { break };
        die = die.at(next.0);
    }
    false
}

/// Refers to the old entry itself, if that is possible.
fn far(input: &Input, new: &mut NewEntry, name: DwAt, target: Die) -> bool {
    if input.is_in_reach(target.source) {
        new.add(name, dw::DW_FORM_ref_addr).data.fixed((target.source.start() + target.offset) as u64, 4);
    }
    input.is_in_reach(target.source)
}

fn constant<'a>(new: &mut NewEntry, source: &Source<'a>, attribute: &Attribute<Reader<'a>>) -> Result<()> {
    let (name, dwarf) = (attribute.name(), &source.dwarf);
    let mut fixed = |form, value: u64, bytes| new.add(name, form).data.fixed(value, bytes);
    match attribute.raw_value() {
        Value::Data1(value) => fixed(dw::DW_FORM_data1, value.into(), 1),
        Value::Data2(value) => fixed(dw::DW_FORM_data2, value.into(), 2),
        Value::Data4(value) => fixed(dw::DW_FORM_data4, value.into(), 4),
        Value::Data8(value) => fixed(dw::DW_FORM_data8, value, 8),
        Value::DebugTypesRef(signature) => fixed(dw::DW_FORM_ref_sig8, signature.0, 8),
        Value::DebugInfoRefSup(offset) if attribute.form() == dw::DW_FORM_GNU_ref_alt => {
            fixed(dw::DW_FORM_GNU_ref_alt, offset.0 as u64, 4)
        }
        Value::DebugInfoRefSup(offset) => fixed(dw::DW_FORM_ref_sup4, offset.0 as u64, 4),
        Value::DebugStrRefSup(offset) => fixed(attribute.form(), offset.0 as u64, 4),
        Value::DebugStrRef(offset) if !source.is_split() => fixed(dw::DW_FORM_strp, offset.0 as u64, 4),
        Value::DebugLineStrRef(offset) if !source.is_split() => fixed(dw::DW_FORM_line_strp, offset.0 as u64, 4),
        Value::DebugStrOffsetsIndex(index) if !source.is_split() => {
            fixed(dw::DW_FORM_strp, dwarf.string_offset(&source.unit, index)?.0 as u64, 4)
        }
        text @ (Value::String(_)
        | Value::DebugStrRef(_)
        | Value::DebugStrOffsetsIndex(_)
        | Value::DebugLineStrRef(_)) => new.text(name, &dwarf.attr_string(&source.unit, text)?),
        Value::Addr(address) => new.address(name, address),
        Value::DebugAddrIndex(index) => new.address(name, dwarf.address(&source.unit, index)?),
        Value::Data16(value) => new.add(name, dw::DW_FORM_data16).data.extend(value.to_le_bytes()),
        Value::Udata(value) => new.number(name, value),
        Value::Sdata(value @ 0..) if attribute.form() == dw::DW_FORM_implicit_const => new.number(name, value as u64),
        Value::Sdata(value) => new.add(name, dw::DW_FORM_sdata).data.signed(value),
        Value::Flag(true) => new.flag(name),
        Value::Block(bytes) => {
            let out = &mut new.add(name, dw::DW_FORM_block).data;
            out.unsigned(bytes.len() as u64);
            out.extend_from_slice(&bytes);
        }
        // An offset whose meaning is unknown may not hold here.
        _ => {}
    }
    Ok(())
}
