//! Brings into the new unit the old entries that have no code, each within its namespaces and classes.

use super::buffer::{Label, NewEntry};
use super::context::{Context, DECLARATION, IMPORT, SYMBOL};
use super::functions::{Callees, first, name_by_symbol};
use super::scopes::is_function;
use super::writer::Writer;
use crate::error::Result;
use crate::read::{Die, Scope, is_composite};
use gimli::{DwTag, constants as dw};

impl<'a> Writer<'_, 'a> {
    /// Writes all requested entries, and those that they request in turn.
    pub(super) fn imports(&mut self) -> Result<()> {
        while !self.wanted.is_empty() {
            let mut wanted = std::mem::take(&mut self.wanted);
            wanted.sort_unstable_by_key(|wanted| wanted.1);
            for (die, label) in wanted {
                match label.1 {
                    DECLARATION => self.declare(die, label),
                    _ => self.import(die)?,
                }
            }
        }
        self.leave_scopes(0);
        for label @ ((_, function), repetition) in std::mem::take(&mut self.wanted_for_functions) {
            let function = &self.plan.code.functions[function];
            if repetition == SYMBOL {
                let mut new = NewEntry::new(dw::DW_TAG_subprogram);
                name_by_symbol(&mut new, function.name);
                new.number(dw::DW_AT_inline, dw::DW_INL_inlined.0.into());
                self.out.leaf(new, Some(label));
            } else {
                // A block without code keeps it from being taken for a part of this unit's code.
                let mut new = NewEntry::new(dw::DW_TAG_label);
                self.out.cover(&mut new, std::slice::from_ref(&(function.new_entry..function.new_entry + 1)));
                self.out.open(NewEntry::new(dw::DW_TAG_lexical_block), None);
                self.out.leaf(new, Some(label));
                self.out.close();
            }
        }
        Ok(())
    }

    /// Writes a function's declaration, whose name leads a debugger to its symbol.
    fn declare(&mut self, function: Die<'a>, label: Label) {
        let mut new = NewEntry::new(dw::DW_TAG_subprogram);
        let names = [
            (dw::DW_AT_name, self.input.text(function, dw::DW_AT_name)),
            (dw::DW_AT_linkage_name, self.input.linkage_name(function)),
        ];
        for (name, text) in names {
            text.into_iter().for_each(|text| new.text(name, text));
        }
        new.flag(dw::DW_AT_declaration);
        self.leave_scopes(0);
        self.out.leaf(new, Some(label));
    }

    fn import(&mut self, die: Die<'a>) -> Result<()> {
        let is_there = |writer: &Self, die: Die| writer.out.has((die.key(), IMPORT));
        if is_there(self, die) {
            return Ok(());
        }
        // A variable comes with its function, and a member with a class that a debugger could not find by name.
        let scopes = die.source.outline()?.around(die.offset);
        let inner = scopes.iter().rposition(is_function).map_or(0, |function| function + 1);
        let is_local = inner == scopes.len() && inner > 0 && is_variable_or_block(die.read()?.tag);
        let class = |scope: &&Scope| {
            is_composite(scope.tag)
                && !self.input.is_in_reach(die.source)
                && !self.is_found_by_name(die.at(scope.start))
        };
        let whole = if is_local { scopes.last() } else { scopes[inner..].iter().find(class) };
        for die in whole.map(|scope| die.at(scope.start)).into_iter().chain((!is_local).then_some(die)) {
            if !is_there(self, die) {
                self.enter_scopes(die)?;
                self.repeat(die)?;
            }
        }
        Ok(())
    }

    fn repeat(&mut self, die: Die<'a>) -> Result<()> {
        let ((mut entries, old), context) = (first(die)?, Context::plain(die.source));
        let has_code = old.has_attr(dw::DW_AT_low_pc) || old.has_attr(dw::DW_AT_ranges);
        if old.tag == dw::DW_TAG_subprogram {
            self.note_name(die);
        }
        let new = match old.tag {
            // An abstract instance of a function that had none. Its variables are with each inlined copy.
            dw::DW_TAG_subprogram if has_code => {
                let mut new = NewEntry::new(old.tag);
                let of_code = [dw::DW_AT_frame_base, dw::DW_AT_object_pointer, dw::DW_AT_inline];
                for attribute in old.attrs().iter().filter(|attribute| !of_code.contains(&attribute.name())) {
                    self.attribute(&mut new, &context, attribute)?;
                }
                new.number(dw::DW_AT_inline, dw::DW_INL_inlined.0.into());
                new
            }
            dw::DW_TAG_namespace | dw::DW_TAG_module => self.heading(die, old.tag)?,
            tag if is_composite(tag) && tag != dw::DW_TAG_enumeration_type && self.is_found_by_name(die) => {
                self.heading(die, tag)?
            }
            _ => return self.entry(&mut entries, &old, &context, &mut Callees::default()),
        };
        self.out.leaf(new, Some(context.label(&old)));
        Ok(())
    }

    /// In C++ a class with linkage has one definition, so a declaration is enough. gdb may not
    /// find one that is in a split type unit.
    fn is_found_by_name(&self, class: Die<'a>) -> bool {
        let is_named = |die| self.input.text(die, dw::DW_AT_name).is_some();
        let has_linkage = |scope: &Scope| !is_function(scope) && is_named(class.at(scope.start));
        class.source.home.is_some()
            && self.is_cpp(class.source)
            && is_named(class)
            && class.source.outline().is_ok_and(|outline| outline.around(class.offset).iter().all(has_linkage))
    }
}

fn is_variable_or_block(tag: DwTag) -> bool {
    matches!(
        tag,
        dw::DW_TAG_variable
            | dw::DW_TAG_formal_parameter
            | dw::DW_TAG_label
            | dw::DW_TAG_lexical_block
            | dw::DW_TAG_unspecified_parameters
    )
}
