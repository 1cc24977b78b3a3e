//! Brings into the new unit the old entries that have no code, each within its namespaces and classes.

use super::Writer;
use super::attributes::Context;
use super::buffer::{Label, NewEntry};
use super::functions::{Callees, first, name_by_symbol};
use crate::error::Result;
use crate::read::{Die, Entry, Input, Scope, Source, Value, is_composite};
use gimli::{DwTag, constants as dw};

/// The repetitions that describe no code: all of an entry, and its name alone.
pub const IMPORT: u32 = 0;
pub const DECLARATION: u32 = u32::MAX;
/// What is made for a copied function: an abstract instance named by its symbol, and a label at its entry.
pub const SYMBOL: u32 = u32::MAX - 1;
pub const ENTRY: u32 = u32::MAX - 2;

fn is_function(scope: &Scope) -> bool {
    scope.tag == dw::DW_TAG_subprogram
}

impl<'a> Writer<'_, 'a> {
    pub(super) fn want(&mut self, die: Die<'a>, repetition: u32) -> Label {
        let label = (die.key(), repetition);
        if self.requested.insert(label) {
            self.wanted.push((die, label));
        }
        label
    }

    pub(super) fn want_for_function(&mut self, function: usize, repetition: u32) -> Label {
        let label = (((0, 0), function), repetition);
        if self.requested.insert(label) {
            self.wanted_for_functions.push(label);
        }
        label
    }

    pub(super) fn note_name(&mut self, function: Die<'a>) {
        self.names.extend(self.input.text(function, dw::DW_AT_name).map(|name| (function.source.id.0, name)));
    }

    fn language(&self, source: &'a Source<'a>) -> Option<gimli::DwLang> {
        if let Value::Language(language) = self.input.inherited(source.root(), dw::DW_AT_language)?.1 {
            Some(language)
        } else {
            None
        }
    }

    /// A debugger looks a name up in the current unit first, and then takes any unit's `static` of that name.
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
                // One in C++ is known by its name throughout the program, and brings much with it.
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

    /// By this a debugger finds a function's symbol.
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

    fn is_cpp(&self, source: &'a Source<'a>) -> bool {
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

    /// A namespace or a class without its contents.
    fn heading(&mut self, die: Die<'a>, tag: DwTag) -> Result<NewEntry> {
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

fn is_static<'a>(input: &'a Input<'a>, die: Die<'a>, entry: &Entry) -> bool {
    entry.tag == dw::DW_TAG_variable
        && entry.has_attr(dw::DW_AT_location)
        && input.inherited(die, dw::DW_AT_external).is_none()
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
