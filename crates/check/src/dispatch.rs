//! A jump through a table in the original, beside the jump through the table's copy.
//!
//! The copied table leads to copied code. So the registers through which an entry passes end up with
//! other values than in the original, and each must be put right at the target or be dead there.

use crate::address::{New, Old};
use crate::file::File;
use crate::isa::{Isa, Locations, Register};
use crate::manifest::Claim;
use crate::pair::Pair;

/// What the original has in a register at the target, where the copy has something else.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Held {
    Target,
    Index,
    /// The table's entry: the target's distance from the anchor.
    Distance,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Constant {
    /// It moves with the file's load address.
    Address(u64),
    Number(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryForm {
    Pointer,
    /// Four signed bytes that count from an address that is called the anchor.
    Distance,
}

pub struct Dispatch {
    pub claim: Claim,
    /// The registers with which both sides address their tables.
    pub base: Option<Register>,
    pub index: Register,
    /// Where the copy adds the anchor, and the register that has to hold it.
    pub anchor: Option<(New, Register)>,
    /// Each instruction of the copy, from the load to the jump, with the old one that it stands for.
    pub steps: Vec<(Old, New)>,
    pub changes: Vec<(Register, Held)>,
    /// The flags that adding another entry may have set otherwise, and the old instruction that follows the addition.
    pub changed_flags: Option<(Old, Locations)>,
    /// It does nothing but load, add and jump.
    pub is_bare: bool,
    /// Its targets need the marker for indirect branches.
    pub is_tracked: bool,
    pub tables: (Old, New),
    pub forms: (EntryForm, EntryForm),
}

impl Dispatch {
    pub fn loads(&self) -> (Old, New) {
        self.steps[0]
    }

    pub fn jumps(&self) -> (Old, New) {
        self.steps[self.steps.len() - 1]
    }

    /// Where the original and the copy go for an index. Neither table may change while the program runs.
    pub fn entry<A: Isa>(&self, pair: &Pair<A>, index: u64) -> Option<(Old, New)> {
        let read = |file: &File, table: u64, form: EntryForm| {
            let place = |bytes: u64| Some(table.wrapping_add(index * bytes)).filter(|&place| file.is_constant(place));
            match form {
                EntryForm::Pointer => file.pointer_at(place(8)?),
                EntryForm::Distance => Some(self.claim.anchor.wrapping_add_signed(file.signed_at(place(4)?)?)),
            }
        };
        let old = read(&pair.old, self.tables.0.0, self.forms.0)?;
        Some((Old(old), New(read(&pair.new, self.tables.1.0, self.forms.1)?)))
    }

    /// What the original has in a register that differs, once `index` has led to `target`.
    pub fn old_value(&self, register: Register, index: u64, target: Old) -> Option<Constant> {
        Some(match self.changes.iter().find(|change| change.0 == register)?.1 {
            Held::Target => Constant::Address(target.0),
            Held::Index => Constant::Number(index),
            Held::Distance => Constant::Number(target.0.wrapping_sub(self.claim.anchor)),
        })
    }
}
