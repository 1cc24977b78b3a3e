//! Writes the new unit for the copies of an old unit's functions.
//!
//! It repeats each function's entries with new addresses, and with them all that debuggers look for
//! within one unit: declarations, abstract instances and the names that are private to the source
//! file. Types stay in the old unit, unless that is out of reach, as a split one is.

mod attributes;
mod buffer;
mod expression;
mod functions;
mod imports;

pub use buffer::Share;

use crate::code::{Span, merged};
use crate::error::Result;
use crate::lines::{self, Files};
use crate::plan::Plan;
use crate::read::{Die, Input, Scope, Source, Value};
use attributes::Context;
use buffer::{Buffer, Label, NewEntry};
use gimli::{SectionId, constants as dw};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct NewUnit<'a> {
    pub shares: Vec<Share>,
    pub code: Vec<Span>,
    /// The functions that it names, and the old units that they come from.
    pub names: Vec<(usize, &'a [u8])>,
}

struct Writer<'w, 'a> {
    plan: &'w Plan<'a>,
    input: &'a Input<'a>,
    /// The number of the old unit.
    home: usize,
    out: Buffer,
    files: Files<'a>,
    /// The repetition that describes the copy of each function, by its old entry.
    copies: FxHashMap<((usize, usize), usize), u32>,
    repetitions: u32,
    /// Old entries that are referred to and may not have been repeated yet.
    wanted: Vec<(Die<'a>, Label)>,
    requested: FxHashSet<Label>,
    wanted_for_functions: Vec<Label>,
    /// The names of the old unit's `static` variables, and for other units, the variables that they hide.
    static_names: Option<FxHashSet<&'a [u8]>>,
    hidden: FxHashMap<(usize, usize), Vec<Die<'a>>>,
    /// The namespaces and classes that are open, and the unit of their old entries.
    scopes: ((usize, usize), Vec<Scope>),
    names: Vec<(usize, &'a [u8])>,
}

/// Without `entries`, the unit has only lines.
pub fn unit<'a>(plan: &Plan<'a>, home: usize, functions: &[usize], entries: bool) -> Result<NewUnit<'a>> {
    let (input, old) = (plan.input, plan.input.unit(home)?);
    let version = if old.main.unit.header.version() >= 5 { 5 } else { 4 };
    let mut writer = Writer {
        plan,
        input,
        home,
        out: Buffer::new(version),
        files: Files::new(input, &old.main),
        copies: FxHashMap::default(),
        repetitions: 0,
        wanted: Vec::new(),
        requested: FxHashSet::default(),
        wanted_for_functions: Vec::new(),
        static_names: None,
        hidden: FxHashMap::default(),
        scopes: Default::default(),
        names: Vec::new(),
    };
    let code = merged(functions.iter().flat_map(|&index| plan.code.functions[index].fragments.clone()).collect());
    writer.root(&old.main, old.source(), &code)?;
    if entries {
        writer.functions(functions)?;
        writer.private_names(old.source())?;
        writer.imports()?;
    }
    let mut sequences = Vec::new();
    functions.iter().for_each(|&index| lines::new::sequences(&mut sequences, plan, &mut writer.files, home, index));
    let shares = writer.out.finish(lines::new::table(version, &writer.files, &sequences))?;
    Ok(NewUnit { shares, code, names: writer.names })
}

impl<'a> Writer<'_, 'a> {
    fn root(&mut self, main: &'a Source<'a>, source: &'a Source<'a>, code: &[Span]) -> Result<()> {
        let mut root = NewEntry::new(dw::DW_TAG_compile_unit);
        let entries = [(source, source.root().read()?), (main, main.root().read()?)];
        for name in
            [dw::DW_AT_producer, dw::DW_AT_language, dw::DW_AT_name, dw::DW_AT_comp_dir, dw::DW_AT_identifier_case]
        {
            // A split unit's strings can only be repeated in a form that `debugedit` cannot change.
            let mut sources = entries.iter().rev();
            if let Some((source, attribute)) = sources.find_map(|(source, entry)| Some((source, entry.attr(name)?))) {
                self.attribute(&mut root, &Context::plain(source), attribute)?;
            }
        }
        let attributes = entries[1].1.attrs().iter().filter(|_| main.unit.header.format() == gimli::Format::Dwarf32);
        let macros = attributes.clone().find(|attribute| {
            matches!(attribute.name(), dw::DW_AT_macros | dw::DW_AT_GNU_macros | dw::DW_AT_macro_info)
        });
        if let Some(macros) = macros {
            self.files.keep_all();
            // Macros may name their strings by number.
            for attribute in
                attributes.filter(|found| [macros.name(), dw::DW_AT_str_offsets_base].contains(&found.name()))
            {
                if let Value::SecOffset(offset) = attribute.raw_value() {
                    root.add(attribute.name(), dw::DW_FORM_sec_offset).data.extend((offset as u32).to_le_bytes());
                }
            }
        }
        root.share(dw::DW_AT_stmt_list, SectionId::DebugLine, 0);
        root.address(dw::DW_AT_low_pc, 0);
        self.out.list_ranges(&mut root, code);
        self.out.open(root, None);
        Ok(())
    }

    fn next_repetition(&mut self) -> u32 {
        self.repetitions += 1;
        self.repetitions
    }
}
