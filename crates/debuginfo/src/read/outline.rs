//! What one quick pass over a unit learns: where its functions are, and what lies in what.

use crate::error::Result;
use crate::file::Reader;
use gimli::{DwTag, constants as dw};

/// A namespace, type or function that has children.
#[derive(Clone, Copy)]
pub struct Scope {
    pub tag: DwTag,
    pub start: usize,
    pub end: usize,
    parent: Option<u32>,
}

#[derive(Default)]
pub struct Outline {
    /// By offset.
    scopes: Vec<Scope>,
    /// The entries of functions that have code.
    pub functions: Vec<usize>,
    /// Outside functions and classes, the entries that may decide what a name means in this unit.
    pub names: Vec<usize>,
    /// Whether some array's bound is another entry.
    pub has_variable_bounds: bool,
}

pub fn is_composite(tag: DwTag) -> bool {
    matches!(
        tag,
        dw::DW_TAG_structure_type
            | dw::DW_TAG_class_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_enumeration_type
            | dw::DW_TAG_interface_type
    )
}

impl Outline {
    pub(super) fn new(unit: &gimli::Unit<Reader>) -> Result<Self> {
        let (mut outline, mut entries) = (Self::default(), unit.entries_raw(None)?);
        // Each open scope and its depth.
        let mut open: Vec<(u32, isize)> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset().0, entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else {
                if let Some((scope, _)) = open.pop_if(|scope| scope.1 == depth - 1) {
                    outline.scopes[scope as usize].end = offset;
                }
                continue;
            };
            let (tag, attributes) = (abbreviation.tag(), abbreviation.attributes());
            entries.skip_attributes(attributes)?;
            let has = |name| attributes.iter().any(|attribute| attribute.name() == name);
            let parent = open.last().map(|scope| scope.0);
            let in_namespace = || parent.is_none_or(|scope| outline.scopes[scope as usize].tag == dw::DW_TAG_namespace);
            let is_name = match tag {
                dw::DW_TAG_variable => {
                    has(dw::DW_AT_location) && in_namespace() || has(dw::DW_AT_const_value) && depth == 1
                }
                dw::DW_TAG_imported_module => in_namespace(),
                dw::DW_TAG_imported_declaration | dw::DW_TAG_imported_unit | dw::DW_TAG_typedef => depth == 1,
                _ => depth == 1 && is_composite(tag),
            };
            if is_name {
                outline.names.push(offset);
            }
            if tag == dw::DW_TAG_subprogram && (has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges)) {
                outline.functions.push(offset);
            }
            if tag == dw::DW_TAG_subrange_type {
                outline.has_variable_bounds |= attributes.iter().any(|attribute| {
                    attribute.name() != dw::DW_AT_type
                        && (dw::DW_FORM_ref_addr.0..=dw::DW_FORM_ref_udata.0).contains(&attribute.form().0)
                });
            }
            let names_children = matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_module | dw::DW_TAG_subprogram);
            if abbreviation.has_children() && (names_children || is_composite(tag)) {
                open.push((outline.scopes.len() as u32, depth));
                outline.scopes.push(Scope { tag, start: offset, end: usize::MAX, parent });
            }
        }
        Ok(outline)
    }

    /// The scopes that an entry lies in, outermost first.
    pub fn around(&self, offset: usize) -> Vec<Scope> {
        let last = self.scopes[..self.scopes.partition_point(|scope| scope.start < offset)].last();
        let outwards = std::iter::successors(last, |scope| scope.parent.map(|parent| &self.scopes[parent as usize]));
        let mut scopes: Vec<_> = outwards.filter(|scope| offset < scope.end).copied().collect();
        scopes.reverse();
        scopes
    }
}
