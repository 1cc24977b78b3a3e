//! Decides what `dladdr` is to call each byte of new code: what it called the old code that the byte stands for.

use super::chunk::{Assembled, ChunkId, Place, Source};
use super::elf::code_names::Exports;
use super::program::{UnitId, Units, fragments, in_parallel};
use hotcold_binary::cfg::Function;
use hotcold_binary::elf::Elf;
use hotcold_ids::{InputAddr, OutputAddr};
use hotcold_profile::origins::{self, OriginKind};
use rayon::prelude::*;

/// Some bytes of a fragment, and the dynamic symbol whose name they get.
pub struct Name {
    pub unit: UnitId,
    pub start: Place,
    pub size: u32,
    pub symbol: u32,
}

/// Whether the name of a function's entry may not do for all of its copy.
pub fn names_may_vary(elf: &Elf, function: &Function) -> bool {
    let has_more_entries = || function.blocks.iter().filter(|block| block.is_entrance).nth(1).is_some();
    elf.exports.section.is_some()
        && (function.parts.len() > 1
            || elf.arch.may_end_with_call(elf.bytes(function.parts[0].clone()))
            || has_more_entries())
}

pub fn find(elf: &Elf, units: &Units) -> Vec<Name> {
    let exports = Exports::of(elf);
    if exports.is_empty() {
        return Vec::new();
    }
    let copies = in_parallel(units).filter_map(|(unit, copy)| match copy.source {
        Source::Function(entry) => Some((unit, copy, entry)),
        Source::CountingRoutines => None,
    });
    let names = copies.flat_map_iter(|(unit, copy, entry)| {
        let exports = &exports;
        fragments(copy).flat_map(move |(chunk, _)| {
            let changes = changes(elf, exports, copy, entry, chunk);
            let named = changes.array_windows().filter_map(|&[(offset, symbol), (end, _)]| {
                Some(Name { unit, start: Place { chunk, offset }, size: end - offset, symbol: symbol? })
            });
            named.collect::<Vec<_>>()
        })
    });
    names.collect()
}

/// The offsets in a fragment at which the symbol changes, each with the new one. The last change is to no symbol.
fn changes(
    elf: &Elf,
    exports: &Exports,
    copy: &Assembled,
    entry: InputAddr,
    chunk: ChunkId,
) -> Vec<(u32, Option<u32>)> {
    let bytes = &copy.chunks[chunk].contents.bytes;
    let mut changes: Vec<(u32, Option<u32>)> = Vec::new();
    let mut change = |offset: u32, symbol| {
        changes.pop_if(|last| last.0 == offset);
        if changes.last().and_then(|last| last.1) != symbol {
            changes.push((offset, symbol));
        }
    };
    let Some(runs) = copy.origins.get(usize::from(chunk)) else {
        change(0, exports.at(entry).0);
        change(bytes.len() as u32, None);
        return changes;
    };
    let mut done = 0;
    // The fragment has no address yet. Decoded at zero, the runs have their offsets for addresses.
    for run in origins::decode([(OutputAddr::ZERO, &runs[..])]) {
        let (start, end) = (run.new.start.get(), run.new.end.get());
        // An inlined callee has its caller's name, as with compilers.
        let (origin, is_own) = (run.origin, run.origin.inlined_at.is_none());
        while done < end {
            let old = origin.inlined_at.unwrap_or(run.old_address(OutputAddr::new(done)));
            let (symbol, until) = exports.at(old);
            change(done, symbol);
            let step = if is_own && origin.kind == OriginKind::Copied { until - old } else { u32::MAX };
            done = done.saturating_add(step).min(end);
        }
        // What follows a call that never returns is unrelated, but its first byte is the return address.
        if origin.kind != OriginKind::Added && elf.arch.may_end_with_call(&bytes[start as usize..end as usize]) {
            let after = |old: InputAddr| old + elf.arch.instruction_bytes(elf.bytes_at(old));
            let old = match origin.inlined_at {
                Some(call) => call,
                None if origin.kind == OriginKind::Copied => run.old_address(run.new.end),
                None => after(origin.old),
            };
            // After the last call of all code, data may follow. The caller is then the better name.
            change(end, exports.at(old.min(elf.code.end - 1)).0);
            done = end + 1;
        }
    }
    change(done, None);
    changes
}
