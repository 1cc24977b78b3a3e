//! Where a program deals with signals itself. A counter raises `SIGBUS` once its profile has been shortened.
//! So a function that may be a handler must look for that before it touches a counter, and a call that
//! blocks the signal or takes hotcold's handler away must be made up for.

use crate::Address;
use crate::function::{Function, Indirect, Role};
use crate::survey::{Mention, Survey};
use crate::x86_64::Operand;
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

/// What a call of the C library sets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    /// The action for the signal in its first argument.
    Action,
    /// Which signals the thread blocks.
    Mask,
}

/// A function's calls that set one of these, by address.
pub fn settings(survey: &Survey, function: &Function) -> Vec<(Address, Setting)> {
    let setting = |name: &[u8]| match name.strip_prefix(b"__").unwrap_or(name) {
        b"sigaction" | b"signal" | b"ssignal" | b"bsd_signal" | b"sysv_signal" | b"sigignore" => Some(Setting::Action),
        b"sigprocmask" | b"pthread_sigmask" => Some(Setting::Mask),
        _ => None,
    };
    let calls = function.sites.iter().filter(|_| !function.passes_flags).filter_map(|site| match site.role {
        Role::Call(target) => Some((site.at, survey.callee_name(target))),
        Role::Indirect(Indirect { operand: Operand::Slot(slot), is_jump: false, .. }) => {
            Some((site.at, survey.slot_name(slot)))
        }
        _ => None,
    });
    calls.filter_map(|(at, name)| Some((at, setting(name)?))).collect()
}
