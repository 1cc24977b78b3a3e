//! Decides what `dladdr` is to call each byte of new code: what it called the old code that the byte stands for.

use super::Program;
use crate::Address;
use crate::chunk::{Assembled, Place};
use crate::elf::Elf;
use crate::elf::code_names::Exports;
use crate::function::Function;
use crate::origins::{self, Kind};
use crate::x86_64::{instruction_bytes, may_end_with_call};
use rayon::prelude::*;

/// Some bytes of a fragment, and the dynamic symbol whose name they get.
pub struct Name {
    pub function: usize,
    pub start: Place,
    pub size: u32,
    pub symbol: u32,
}

/// Whether the name of a function's entry may not do for all of its copy.
pub fn may_vary(elf: &Elf, function: &Function) -> bool {
    let has_more_entries = || function.blocks.iter().filter(|block| block.is_entrance).nth(1).is_some();
    elf.exports.section.is_some()
        && (function.parts.len() > 1 || may_end_with_call(elf.bytes(function.parts[0].clone())) || has_more_entries())
}

pub fn find(elf: &Elf, program: &Program) -> Vec<Name> {
    let exports = Exports::of(elf);
    if exports.is_empty() {
        return Vec::new();
    }
    let copies = program.functions.par_iter().enumerate().filter(|(_, copy)| copy.address != 0);
    let names = copies.flat_map_iter(|(function, copy)| {
        let exports = &exports;
        (0..copy.fragments as u32).flat_map(move |chunk| {
            let changes = changes(elf, exports, copy, chunk as usize);
            let named = changes.array_windows().filter_map(|&[(offset, symbol), (end, _)]| {
                Some(Name { function, start: Place { chunk, offset }, size: end - offset, symbol: symbol? })
            });
            named.collect::<Vec<_>>()
        })
    });
    names.collect()
}

/// The symbol from each offset of a fragment on. The last is none.
fn changes(elf: &Elf, exports: &Exports, copy: &Assembled, chunk: usize) -> Vec<(u32, Option<u32>)> {
    let bytes = &copy.chunks[chunk].bytes;
    let mut changes: Vec<(u32, Option<u32>)> = Vec::new();
    let mut change = |offset: u32, symbol| {
        changes.pop_if(|last| last.0 == offset);
        if changes.last().and_then(|last| last.1) != symbol {
            changes.push((offset, symbol));
        }
    };
    let Some(runs) = copy.origins.get(chunk) else {
        change(0, exports.at(copy.address).0);
        change(bytes.len() as u32, None);
        return changes;
    };
    let mut done = 0;
    for run in origins::decode([(0, &runs[..])]) {
        // An inlined callee has its caller's name, as with compilers.
        let (origin, is_own) = (run.origin, run.origin.inlined_at.is_none());
        while done < run.new.end {
            let old = origin.inlined_at.unwrap_or(run.old_address(done));
            let (symbol, until) = exports.at(old);
            change(done, symbol);
            let step = if is_own && origin.kind == Kind::Copied { until - old } else { Address::MAX };
            done = done.saturating_add(step).min(run.new.end);
        }
        // What follows a call that never returns is unrelated, but its first byte is the return address.
        if origin.kind != Kind::Added && may_end_with_call(&bytes[run.new.start as usize..run.new.end as usize]) {
            let after = |old: Address| old + instruction_bytes(elf.bytes_at(old));
            let old = match origin.inlined_at {
                Some(call) => call,
                None if origin.kind == Kind::Copied => run.old_address(run.new.end),
                None => after(origin.old),
            };
            // After the last call of all code, data may follow. The caller is then the better name.
            change(run.new.end, exports.at(old.min(elf.code.end - 1)).0);
            done = run.new.end + 1;
        }
    }
    change(done, None);
    changes
}
