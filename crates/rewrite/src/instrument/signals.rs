//! Where a program deals with signals itself. A counter raises `SIGBUS` once its profile has been shortened.
//! So a function that may be a handler must look for that before it touches a counter, and a call that
//! blocks the signal or takes hotcold's handler away must be made up for.

use super::routine::call_routine;
use crate::emit::Word;
use crate::ir::{Body, Call, Callee, Instruction, Op};
use hotcold_binary::Binary;
use hotcold_binary::analysis::ReferenceKind;
use hotcold_binary::cfg::Indirect;
use hotcold_ids::InputAddr;
use hotcold_isa::{Operand, Routine};
use rustc_hash::FxHashSet;

pub struct Handlers<'a> {
    binary: &'a Binary<'a>,
    /// The addresses in this file that the loader stores in it, as for a library's own exports.
    relocated: FxHashSet<InputAddr>,
}

impl<'a> Handlers<'a> {
    pub fn new(binary: &'a Binary<'a>) -> Self {
        let in_slots = binary.relocations.slots.keys().filter_map(|&slot| binary.own_definition(slot));
        let in_data = binary.relocations.pointers.iter().map(|pointer| pointer.value);
        let relocated = in_slots.chain(in_data).filter(|address| binary.elf.code.contains(address)).collect();
        Self { binary, relocated }
    }

    /// Whether the file takes this function's address, as it must to hand it to `sigaction`.
    pub fn may_include(&self, entry: InputAddr) -> bool {
        let is_taken = |kind| {
            matches!(
                kind,
                ReferenceKind::Taken | ReferenceKind::Immediate | ReferenceKind::Pointer | ReferenceKind::Number
            )
        };
        let references = self.binary.references_into(entry.byte());
        self.relocated.contains(&entry) || references.iter().any(|reference| is_taken(reference.kind))
    }
}

/// Surrounds the calls of the C library that set a signal's action, and follows those that set which are blocked.
pub fn guard_signal_calls(body: &mut Body, binary: &Binary) {
    // The routines want a word, and a function's first is that of its entry.
    let (function, word) = (body.function, Word::Own(0));
    let select = |instruction: &Instruction, _| {
        let Op::Call(Call { callee, site, .. }) = &instruction.op else { return None };
        let name = match *callee {
            Callee::Direct(target) => binary.callee_name(target),
            Callee::Indirect(Indirect { operand: Operand::Slot(slot), is_jump: false, .. }, _) => {
                binary.slot_name(slot)
            }
            Callee::Indirect(..) => return None,
        };
        let routines = match name.strip_prefix(b"__").unwrap_or(name) {
            b"sigaction" | b"signal" | b"ssignal" | b"bsd_signal" | b"sysv_signal" | b"sigignore" => {
                (Some(Routine::BeforeAction), Routine::AfterAction)
            }
            b"sigprocmask" | b"pthread_sigmask" => (None, Routine::AfterMask),
            _ => return None,
        };
        function.unwind.allows_call(instruction.state.row).then(|| (site.clone(), routines))
    };
    body.replace(select, |out, _, (site, (before, after))| {
        before.into_iter().for_each(|before| call_routine(out, before, word));
        out.copy(site, function);
        call_routine(out, after, word);
    });
}
