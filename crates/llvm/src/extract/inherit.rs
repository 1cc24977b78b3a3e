//! What a part takes over from its parent.

use hotcold_ir::{Block, Call, Function, Opcode, Place};

/// Attributes that say how code is to be generated, or that hold for every piece of a function.
const INHERITED: [&str; 26] = [
    "alignstack",
    "disable_sanitizer_instrumentation",
    "fn_ret_thunk_extern",
    "hot",
    "minsize",
    "mustprogress",
    "nocf_check",
    "noimplicitfloat",
    "noprofile",
    "noredzone",
    "nosanitize_bounds",
    "nosanitize_coverage",
    "nounwind",
    "null_pointer_is_valid",
    "optdebug",
    "optsize",
    "safestack",
    "sanitize_alloc_token",
    "shadowcallstack",
    "skipprofile",
    "speculative_load_hardening",
    "ssp",
    "sspreq",
    "sspstrong",
    "uwtable",
    "vscale_range",
];

/// Named attributes, such as the target's features, are inherited too, except those that speak of
/// the function's identity or of hooks at its entry.
const OWN_KEYS: [&str; 9] = [
    "alloc-",
    "dontcall-",
    "fentry-call",
    "function-instrument",
    "instrument-function-",
    "modular-format",
    "patchable-function",
    "wasm-",
    "xray-",
];

pub fn inherit_attributes(part: Function, parent: Function, calls: &[Call]) {
    let is_own = |key: &[u8]| OWN_KEYS.iter().any(|prefix| key.starts_with(prefix.as_bytes()));
    let named = parent
        .attributes(Place::Function)
        .into_iter()
        .filter(|attribute| attribute.key().is_some_and(|key| !is_own(key)));
    let listed = INHERITED.iter().filter_map(|name| parent.attribute(Place::Function, name));
    named.chain(listed).for_each(|attribute| part.add_attribute(Place::Function, attribute));

    let share = |place, name| {
        if let Some(attribute) = parent.attribute(place, name) {
            part.add_attribute(place, attribute);
            calls.iter().for_each(|call| call.add_attribute(place, attribute));
        }
    };
    share(Place::Function, "strictfp");
    // A result that is already widened can be passed on by a tail call.
    if part.result_type() == parent.result_type() {
        share(Place::Result, "zeroext");
        share(Place::Result, "signext");
    }

    if !part.blocks().any(Block::returns) {
        part.mark("noreturn");
    }
    let unwinds = |block: Block| matches!(block.terminator().opcode(), Opcode::LLVMInvoke | Opcode::LLVMResume);
    if let Some(personality) = parent.personality().filter(|_| part.blocks().any(unwinds)) {
        part.set_personality(personality);
    }
    if let Some(section) = parent.section() {
        part.set_section(section);
    }
    part.mark("noinline");
}
