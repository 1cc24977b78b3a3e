//! The functions that may be a signal's handler. A counter raises `SIGBUS` once its profile has been
//! shortened, so these must look for that before they touch one themselves.

use crate::Address;
use crate::survey::{Mention, Survey};
use rustc_hash::FxHashSet;

pub struct Handlers<'a> {
    survey: &'a Survey<'a>,
    /// The addresses in this file that the loader stores in it, as for a library's own exports.
    relocated: FxHashSet<Address>,
}

impl<'a> Handlers<'a> {
    pub fn new(survey: &'a Survey<'a>) -> Self {
        let in_slots = survey.relocations.slots.keys().filter_map(|&slot| survey.own_definition(slot));
        let in_data = survey.relocations.pointers.iter().map(|pointer| pointer.value);
        let relocated = in_slots.chain(in_data).filter(|address| survey.elf.code.contains(address)).collect();
        Self { survey, relocated }
    }

    /// Whether the file takes this function's address, as it must to hand it to `sigaction`.
    pub fn may_include(&self, entry: Address) -> bool {
        let is_taken = |kind| matches!(kind, Mention::Taken | Mention::Immediate | Mention::Pointer | Mention::Number);
        let mentions = self.survey.references_into(entry..entry + 1);
        self.relocated.contains(&entry) || mentions.iter().any(|mention| is_taken(mention.kind))
    }
}
