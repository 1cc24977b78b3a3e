//! Keeps the names that are private to a source file meaning in the new unit what they meant in the old.

use super::buffer::NewEntry;
use super::context::{Context, IMPORT};
use super::writer::Writer;
use crate::error::Result;
use crate::read::{Die, Entry, Input, Source, Value, is_composite};
use gimli::constants as dw;

impl<'a> Writer<'_, 'a> {
    fn language(&self, source: &'a Source<'a>) -> Option<gimli::DwLang> {
        if let Value::Language(language) = self.input.inherited(source.root(), dw::DW_AT_language)?.1 {
            Some(language)
        } else {
            None
        }
    }

    pub(super) fn is_cpp(&self, source: &'a Source<'a>) -> bool {
        let dialects = dw::DW_LANG_C_plus_plus_03.0..=dw::DW_LANG_C_plus_plus_11.0;
        self.language(source).is_some_and(|language| {
            dialects.contains(&language.0)
                || [
                    dw::DW_LANG_C_plus_plus,
                    dw::DW_LANG_C_plus_plus_14,
                    dw::DW_LANG_C_plus_plus_17,
                    dw::DW_LANG_C_plus_plus_20,
                ]
                .contains(&language)
        })
    }

    /// Requests the old unit's private names. A debugger that misses one in the current unit takes any unit's.
    pub(super) fn private_names(&mut self, source: &'a Source<'a>) -> Result<()> {
        if self.language(source) == Some(dw::DW_LANG_Rust) {
            return Ok(());
        }
        let input = self.input;
        let file_name = |path: &'a [u8]| path.rsplit(|&byte| byte == b'/').next();
        let own = source.unit.name.and_then(|name| file_name(name.slice()));
        let main = &input.unit(self.home)?.main;
        let is_own = |value: Option<Value>| {
            let Value::FileIndex(file) = value? else { return None };
            let path = main.string(main.unit.line_program.as_ref()?.header().file(file)?.path_name())?;
            Some(file_name(path.slice()) == own)
        };
        for die in source.outline()?.names.iter().map(|&offset| Die { source, offset }) {
            let entry = die.read()?;
            let is_private = match entry.tag {
                dw::DW_TAG_imported_module | dw::DW_TAG_imported_unit => true,
                dw::DW_TAG_variable if entry.has_attr(dw::DW_AT_location) => is_static(input, die, &entry),
                // A C++ class has one meaning throughout the program, and repeating it would cost much.
                tag if is_composite(tag) && self.is_cpp(source) => false,
                _ => is_own(entry.attr_value(dw::DW_AT_decl_file)) == Some(true),
            };
            if is_private {
                self.want(die, IMPORT);
            }
        }
        Ok(())
    }

    /// A callee from another unit must not see its caller's `static` in place of its own.
    pub(super) fn hidden_statics(&mut self, callee: &'a Source<'a>) -> Result<()> {
        let (input, own) = (self.input, self.input.unit(self.home)?.source());
        if callee.id == own.id || self.language(callee) == Some(dw::DW_LANG_Rust) {
            return Ok(());
        }
        if !self.hidden.contains_key(&callee.id) {
            let statics = |source: &'a Source<'a>| {
                let dies = source.outline()?.names.iter().map(move |&offset| Die { source, offset });
                let is_static = move |die: &Die<'a>| die.read().is_ok_and(|entry| is_static(input, *die, &entry));
                Result::Ok(dies.filter(is_static).filter_map(move |die| Some((input.text(die, dw::DW_AT_name)?, die))))
            };
            let taken = match &mut self.static_names {
                Some(names) => names,
                none => none.insert(statics(own)?.map(|pair| pair.0).collect()),
            };
            let hidden = statics(callee)?.filter(|pair| taken.contains(pair.0)).map(|pair| pair.1).collect();
            self.hidden.insert(callee.id, hidden);
        }
        for die in self.hidden[&callee.id].clone() {
            let mut new = NewEntry::new(dw::DW_TAG_variable);
            self.attributes(&mut new, &Context::plain(callee), &die.read()?)?;
            self.out.leaf(new, None);
        }
        Ok(())
    }
}

fn is_static<'a>(input: &'a Input<'a>, die: Die<'a>, entry: &Entry) -> bool {
    entry.tag == dw::DW_TAG_variable
        && entry.has_attr(dw::DW_AT_location)
        && input.inherited(die, dw::DW_AT_external).is_none()
}
