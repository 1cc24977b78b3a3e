//! Making identical outlined functions one.

use std::ffi::CStr;

use rustc_hash::FxHashMap;

use crate::ir::{Function, Instruction, Type, Value};
use crate::report::Report;

/// Promises that may hold for one caller and not for another. Code generation gains little by them.
const PROMISES: [&CStr; 12] = [
    c"align",
    c"alias.scope",
    c"dereferenceable",
    c"dereferenceable_or_null",
    c"invariant.group",
    c"invariant.load",
    c"noalias",
    c"nonnull",
    c"noundef",
    c"range",
    c"tbaa",
    c"tbaa.struct",
];

pub fn identical(parts: &[Function], report: &mut Report) {
    let mut kept: FxHashMap<_, Vec<Function>> = FxHashMap::default();
    for &part in parts {
        let alike = kept
            .entry((part.signature(), part.personality(), fingerprint(part)))
            .or_default();
        if !alike.is_empty() {
            alike
                .iter()
                .chain([&part])
                .for_each(|&function| drop_promises(function));
        }
        let Some(&twin) = alike.iter().find(|twin| twin.has_same_body(part)) else {
            alike.push(part);
            continue;
        };
        if let Some(call) = part.calls().next() {
            report.done("Merged", *call, || {
                format!(
                    "{} is merged into the identical {}",
                    part.display_name(),
                    twin.display_name()
                )
            });
        }
        // The linker must not discard it with one parent while it keeps the other.
        if !twin.shares_comdat(part) {
            twin.follow_comdat(None);
        }
        part.replace_uses(*twin);
        part.erase();
    }
}

fn drop_promises(function: Function) {
    function
        .instructions()
        .for_each(|instruction| instruction.drop_metadata(&PROMISES));
}

/// Sorts out most differences, and those that LLVM's comparison lets pass: pointers against
/// integers, and cleanup flags.
fn fingerprint(function: Function) -> Vec<(u32, Type, bool, Vec<Value>)> {
    let describe = |at: Instruction| {
        let constants = at
            .operands()
            .filter(|operand| operand.is_constant())
            .collect();
        (at.opcode() as u32, at.ty(), at.is_cleanup_pad(), constants)
    };
    function.instructions().map(describe).collect()
}
