//! Proves that what added code changed is dead: no path of the original reads it before writing it.
//!
//! The search runs forward over the original alone, with the set that is still changed, until that
//! set is empty on every path. A place is searched again only for members that are new there, so
//! the search ends at a fixpoint. A call, a return or an indirect jump reads every register. Flags
//! are followed into direct callees and to the function's own table targets and labels. A
//! return reads those that a direct caller is seen to read.

use crate::address::Old;
use crate::code::{Code, Instruction};
use crate::isa::{Flow, Isa, Locations, Operation, REGISTERS};
use crate::unwind::Cursor;
use rustc_hash::FxHashMap;

/// Straight code is remembered once in so many bytes, which keeps all searches together linear.
const MEMORY_STRIDE: u64 = 128;

/// Where the indirect jumps and the returns of one function lead within the original.
#[derive(Default)]
pub struct IndirectTargets {
    /// For the address of a jump, the number of its list.
    pub jumps: FxHashMap<Old, usize>,
    /// The first holds the function's labels, for jumps without a table.
    pub lists: Vec<Vec<Old>>,
    /// The flags that its callers read once it has returned.
    pub returned_flags: Locations,
}

#[derive(Default)]
pub struct Search<A: Isa> {
    scratch: A::Scratch,
    /// What has been searched for from an address, and from each list of targets.
    searched: FxHashMap<Old, Locations>,
    searched_lists: FxHashMap<usize, Locations>,
    pending: Vec<(Old, Locations)>,
}

impl<A: Isa> Search<A> {
    /// Forgets the last function, whose jumps had other targets.
    pub fn clear(&mut self) {
        (self.searched, self.searched_lists, self.pending) = Default::default();
    }

    fn queue(&mut self, address: Old, changed: Locations) {
        let searched = self.searched.entry(address).or_default();
        let new = changed & !std::mem::replace(searched, *searched | changed);
        self.pending.extend((new != 0).then_some((address, new)));
    }

    /// Returns those of `changed` that the original may read from `start` on, if there are any.
    pub fn find_reader(
        &mut self,
        (code, states, targets): (&Code<A, Old>, &mut Cursor<Old>, &IndirectTargets),
        start: Old,
        changed: Locations,
    ) -> Option<Locations> {
        self.pending.push((start, changed));
        let mut instruction = Instruction::default();
        while let Some((mut at, mut changed)) = self.pending.pop() {
            while changed != 0 {
                code.decode_into(at, &mut instruction);
                let (mut reads, mut replaces) = (instruction.flags_read(), instruction.flags_replaced());
                let flow = instruction.flow();
                if flow == Flow::Return {
                    reads |= targets.returned_flags;
                }
                if changed & REGISTERS != 0 {
                    let access = A::access(&instruction, &mut self.scratch);
                    reads |=
                        if matches!(flow, Flow::Next | Flow::Branch | Flow::Jump) { access.reads } else { REGISTERS };
                    replaces |= access.replaces;
                    if let Some(pad) = states.at(at).handler.pad() {
                        self.queue(pad, changed & REGISTERS);
                    }
                }
                if reads & changed != 0 {
                    return Some(reads & changed);
                }
                changed &= !replaces;
                if instruction.has_target() {
                    self.queue(instruction.target(), changed);
                }
                if let Some(&list) = (flow == Flow::IndirectJump).then(|| targets.jumps.get(&at)).flatten() {
                    let searched = self.searched_lists.entry(list).or_default();
                    if changed & !std::mem::replace(searched, *searched | changed) != 0 {
                        targets.lists[list].iter().for_each(|&target| self.queue(target, changed));
                    }
                }
                if !instruction.hands_flags_on() {
                    break;
                }
                let stride = at.0 / MEMORY_STRIDE;
                at = instruction.end();
                if changed != 0 && at.0 / MEMORY_STRIDE != stride {
                    self.queue(at, changed);
                    break;
                }
            }
        }
        None
    }
}
