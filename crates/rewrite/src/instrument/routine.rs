//! Calls of the counting routines.

use crate::emit::{Symbol, Word};
use crate::ir::Builder;
use hotcold_isa::{Operation, Routine};

/// Calls a routine that takes only a word. That is safe at any place where the builder allows a call.
pub fn call_routine(out: &mut Builder, routine: Routine, word: Word) {
    let (routine, word) = (Symbol::Routine(routine).into(), Symbol::WordNumber(word).into());
    out.add(Operation::CallRoutine { routine, word, argument: None, keeps_red_zone: true });
}
