//! Puts a repeated entry into the namespaces and classes that lay around the old one.

use super::buffer::NewEntry;
use super::context::Context;
use super::writer::Writer;
use crate::error::Result;
use crate::read::{Die, Scope, is_composite};
use gimli::{DwTag, constants as dw};

pub fn is_function(scope: &Scope) -> bool {
    scope.tag == dw::DW_TAG_subprogram
}

impl<'a> Writer<'_, 'a> {
    /// A namespace or a class without its contents.
    pub(super) fn heading(&mut self, die: Die<'a>, tag: DwTag) -> Result<NewEntry> {
        let (mut new, old) = (NewEntry::new(tag), die.read()?);
        let kept = [dw::DW_AT_name, dw::DW_AT_linkage_name, dw::DW_AT_export_symbols, dw::DW_AT_signature];
        for attribute in old.attrs().iter().filter(|attribute| kept.contains(&attribute.name())) {
            self.attribute(&mut new, &Context::plain(die.source), attribute)?;
        }
        if let Some(name) = self.input.text(die, dw::DW_AT_name).filter(|_| !old.has_attr(dw::DW_AT_name)) {
            new.text(dw::DW_AT_name, name);
        }
        if is_composite(tag) {
            new.flag(dw::DW_AT_declaration);
        }
        Ok(new)
    }

    /// Opens the namespaces and classes around an entry, as far out as a function.
    pub(super) fn enter_scopes(&mut self, die: Die<'a>) -> Result<()> {
        let mut scopes = die.source.outline()?.around(die.offset);
        scopes.drain(..scopes.iter().rposition(is_function).map_or(0, |function| function + 1));
        let (source, open) = &self.scopes;
        let shared =
            open.iter().zip(&scopes).take_while(|(a, b)| *source == die.source.id && a.start == b.start).count();
        self.leave_scopes(shared);
        for scope in &scopes[shared..] {
            let heading = self.heading(die.at(scope.start), scope.tag)?;
            self.out.open(heading, None);
        }
        self.scopes = (die.source.id, scopes);
        Ok(())
    }

    pub(super) fn leave_scopes(&mut self, kept: usize) {
        self.scopes.1.drain(kept..).for_each(|_| self.out.close());
    }
}
