//! Puts one new unit together: its root, its entries and its line table.

use super::buffer::{NewEntry, Share};
use super::context::Context;
use super::files::Files;
use super::line_table;
use super::writer::Writer;
use crate::code::{Span, merged};
use crate::error::Result;
use crate::plan::Plan;
use crate::read::{Source, Value};
use gimli::{SectionId, constants as dw};

pub struct NewUnit<'a> {
    pub shares: Vec<Share>,
    pub code: Vec<Span>,
    /// The functions that it names, and the old units that they come from.
    pub names: Vec<(usize, &'a [u8])>,
}

/// Without `entries`, the unit has only lines.
pub fn unit<'a>(plan: &Plan<'a>, home: usize, functions: &[usize], entries: bool) -> Result<NewUnit<'a>> {
    let (input, old) = (plan.input, plan.input.unit(home)?);
    let version = if old.main.unit.header.version() >= 5 { 5 } else { 4 };
    let mut writer = Writer::new(plan, home, version, Files::new(input, &old.main));
    let code = merged(functions.iter().flat_map(|&index| plan.code.functions[index].fragments.clone()).collect());
    writer.root(&old.main, old.source(), &code)?;
    if entries {
        writer.functions(functions)?;
        writer.private_names(old.source())?;
        writer.imports()?;
    }
    let mut sequences = Vec::new();
    functions.iter().for_each(|&index| line_table::sequences(&mut sequences, plan, &mut writer.files, home, index));
    let shares = writer.out.finish(line_table::table(version, &writer.files, &sequences))?;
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
}
