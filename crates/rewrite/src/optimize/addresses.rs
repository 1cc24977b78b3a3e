//! Lets pointers lead straight to the copies, where no comparison can tell.
//!
//! A function's address changes in all places or in none. All are known if the linker's
//! relocations were kept, or if only its dynamic symbol mentions it. A virtual table's slot is
//! only ever called through, so it may change alone.

use crate::Address;
use crate::elf::{Elf, LE, SymbolTable};
use crate::survey::{Field, Mention, Reference, Survey};
use std::ops::Range;

#[derive(Default)]
pub struct Addresses {
    /// The functions whose address changes everywhere, sorted.
    pub moved: Vec<Address>,
    pub redirected: Vec<(Field, Address)>,
    /// The other functions whose virtual table slots change, sorted.
    virtuals: Vec<Address>,
}

impl Addresses {
    /// `functions` are the entries of those that are copied, sorted.
    pub fn plan(survey: &Survey, functions: impl Iterator<Item = Address>) -> Self {
        let tables = virtual_tables(survey);
        let in_table = |place: Address| {
            tables.get(tables.partition_point(|table| table.end <= place)).is_some_and(|table| table.start <= place)
        };
        let mut plan = Self::default();
        for function in functions {
            let mentions = survey.references_into(function..function + 1).iter();
            let values =
                mentions.filter(|reference| !matches!(reference.kind, Mention::Jump | Mention::ConditionalJump));
            let is_known = |reference: &Reference| match reference.kind {
                Mention::Export => {
                    reference.field.is_some() && (survey.fully_relocated || survey.elf.position_independent)
                }
                Mention::Taken | Mention::Pointer => {
                    reference.field.is_some()
                        && survey.fully_relocated
                        && survey.regions.at(reference.from).is_none_or(|region| survey.pinned(region).is_none())
                }
                _ => false,
            };
            let redirection = |reference: &Reference| Some((reference.field?, function));
            if values.clone().next().is_some() && values.clone().all(is_known) && !survey.is_position(function) {
                plan.moved.push(function);
                plan.redirected.extend(values.filter_map(redirection));
            } else if !values.clone().any(|reference| matches!(reference.kind, Mention::Taken | Mention::Immediate)) {
                // Where code takes the address, it may be to guess a virtual call, and the guess should hold.
                let slots = values.filter(|reference| {
                    matches!(reference.kind, Mention::Pointer | Mention::Number) && in_table(reference.from)
                });
                plan.virtuals.extend(slots.clone().next().map(|_| function));
                plan.redirected.extend(slots.filter_map(redirection));
            }
        }
        plan
    }

    /// Whether an indirect call of `function` will probably go through its old entry.
    pub fn bounces(&self, function: Address, through_slot: bool) -> bool {
        self.moved.binary_search(&function).is_err()
            && (through_slot || self.virtuals.binary_search(&function).is_err())
    }

    /// Whether a comparison with the function's address would miss the slots that lead to it.
    pub fn has_two_values(&self, function: Address) -> bool {
        self.virtuals.binary_search(&function).is_ok()
    }
}

/// The C++ virtual tables, sorted.
fn virtual_tables(survey: &Survey) -> Vec<Range<Address>> {
    let Elf { symbols, exports, .. } = survey.elf;
    let named = |table: SymbolTable| -> Vec<_> {
        let found = table.defined().filter(|(_, symbol, _)| table.name_starts_with(symbol, b"_ZTV"));
        found.map(|(_, symbol, address)| address..address.saturating_add(symbol.st_size.get(LE) as Address)).collect()
    };
    let mut tables = [named(symbols), named(exports)].concat();
    if symbols.section.is_none() {
        tables.extend(by_type_info(survey));
    }
    tables.sort_by_key(|table| (table.start, table.end));
    tables.dedup_by(|next, kept| next.start < kept.end);
    tables
}

/// Without symbols, a table shows by the offset and the pointer to a `type_info` before its slots.
fn by_type_info(survey: &Survey) -> Vec<Range<Address>> {
    let (elf, relocations) = (&survey.elf, &survey.relocations);
    let mut pointed_at: Vec<Address> =
        relocations.pointers.iter().map(|pointer| pointer.value).filter(|value| !elf.code.contains(value)).collect();
    pointed_at.sort_unstable();
    let heads = relocations.pointers.iter().enumerate().filter(|(_, pointer)| {
        let offset_to_top = pointer.place.wrapping_sub(8);
        relocations.type_infos.binary_search(&pointer.value).is_ok()
            && elf.is_constant(pointer.place)
            && relocations.pointer_at(offset_to_top).is_none()
            && elf.read(offset_to_top).is_some_and(|word| i64::from_le_bytes(word) <= 0)
    });
    let tables = heads.map(|(index, head)| {
        // Whatever else is mentioned by its address is another object.
        let start = head.place + 8;
        let next_object =
            pointed_at.get(pointed_at.partition_point(|&address| address <= start)).copied().unwrap_or(Address::MAX);
        let places = (start..next_object.min(survey.next_data_start(start))).step_by(8);
        let slots = relocations.pointers[index + 1..]
            .iter()
            .zip(places)
            .take_while(|(slot, place)| slot.place == *place && elf.code.contains(&slot.value));
        start..start + 8 * slots.count() as Address
    });
    tables.filter(|table| !table.is_empty()).collect()
}
