//! Tells the splitter how many bytes partial inlining has added, since both draw on `growth`.
//!
//! The host runs the passes separately, so the figure travels in the IR, as an attribute.

use std::ffi::CStr;

use hotcold_ir::{Function, Module};

use crate::report::c_string;

const KEY: &CStr = c"hotcold-added-bytes";

pub fn note(body: Function, bytes: i64) {
    body.add_setting(KEY, &c_string(bytes.to_string()));
}

/// Gives the sum of the notes, and removes them.
pub fn take(module: Module) -> i64 {
    let take_note = |function: Function| {
        let bytes = str::from_utf8(function.setting(KEY)?).ok()?.parse::<i32>().ok();
        function.remove_setting(KEY);
        bytes
    };
    module.functions().filter_map(take_note).map(i64::from).sum()
}
