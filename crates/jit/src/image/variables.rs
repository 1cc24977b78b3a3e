//! Sorts a program's variables into the image's segments.

use std::ffi::CStr;

use hotcold_ir::{Layout, Value};

use super::elf::{FAR, FAR_ZEROS};
use crate::link::Class;

/// Larger variables lie beyond the reach of 32-bit distances, which they would use up.
const LARGEST_NEAR_VARIABLE: u64 = 4 << 20;

pub struct Variable {
    pub symbol: usize,
    pub value: Value,
    pub size: u64,
    pub alignment: u64,
    /// `None` for a thread-local.
    pub segment: Option<usize>,
    pub section: Option<&'static CStr>,
    pub is_zero: bool,
}

/// The variables in the order in which they are to lie: those of a section together, and zeros last.
pub fn sort(definitions: impl Iterator<Item = (usize, Value)>, layout: Layout) -> Vec<Variable> {
    let describe = |(symbol, value): (usize, Value)| {
        let section = value.section().filter(|_| !value.is_thread_local());
        // Outside sections, which are read as arrays, each variable has its own address.
        let size = layout.size(value.value_type()).max(section.is_none().into());
        let is_zero = section.is_none() && value.initializer().is_none_or(|initial| initial.is_null());
        let is_large = size > LARGEST_NEAR_VARIABLE && section.is_none();
        let segment = match () {
            () if value.is_thread_local() => None,
            () if value.is_read_only() && is_large && is_zero => Some(FAR_ZEROS),
            () if value.is_read_only() => Some(Class::Constants as usize),
            () if is_large => Some(FAR),
            () => Some(Class::Data as usize),
        };
        Variable { symbol, value, size, alignment: layout.alignment(value).into(), segment, section, is_zero }
    };
    let mut variables: Vec<Variable> = definitions.map(describe).collect();
    variables.sort_by(|a, b| (a.is_zero, &a.section).cmp(&(b.is_zero, &b.section)));
    for section in variables.chunk_by_mut(|a, b| a.section.is_some() && a.section == b.section) {
        // One writable member makes a whole section writable.
        let segment = section.iter().map(|variable| variable.segment).max().flatten();
        section.iter_mut().for_each(|variable| variable.segment = segment);
    }
    variables
}

/// More than the variables of a segment take.
pub fn room(variables: &[Variable], segment: Option<usize>) -> u64 {
    let own = variables.iter().filter(|variable| variable.segment == segment);
    own.fold(0, |sum: u64, variable| sum.saturating_add(variable.size).saturating_add(2 * variable.alignment))
}
