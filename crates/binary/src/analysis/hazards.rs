//! Code that cares where it is, as far as other code and data show it. What a function's own
//! instructions show is found when it is lifted.

use super::binary::Binary;
use super::landmarks::Landmark;
use super::pointer_use::{self, PointerUse};
use super::reference::ReferenceKind;
use super::regions::{Region, RegionId};
use super::{inspect, signal_handlers, text_bounds};
use crate::elf::{Section, is_function, loader, symbol_address};
use crate::error::{Result, SkipReason};
use hotcold_ids::{AddressRange, InputAddr, Table};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// From a `struct rseq_cs`'s start address to its abort address.
const RSEQ_ABORT_OFFSET: u32 = 16;
/// How far a table of functions is followed, in bytes.
const TABLE_REACH: u32 = 4096;
/// The functions on which gdb and lldb put breakpoints of their own, and their largest size when not optimized.
const DEBUGGER_HOOKS: [&[u8]; 8] = [
    b"__jit_debug_register_code",
    b"_dl_debug_state",
    b"_rtld_debug_state",
    b"r_debug_state",
    b"rtld_db_dlactivity",
    b"__nptl_create_event",
    b"__nptl_death_event",
    b"_Unwind_DebugHook",
];
const HOOK_INSTRUCTIONS: u32 = 32;

/// Code that must stay, and why.
type Pin = (Range<InputAddr>, SkipReason);

fn pin_at(address: InputAddr, reason: SkipReason) -> Pin {
    (address.byte(), reason)
}

pub struct Hazards {
    /// For each region, why it must stay as it is.
    pub pinned: Table<RegionId, Option<SkipReason>>,
    /// Whether some signal handler reads the program counter of the code that it interrupts.
    pub reads_interrupted_addresses: bool,
}

pub fn find(binary: &Binary) -> Result<Hazards> {
    let uses = pointer_uses(binary);
    let readers = signal_handlers::program_counter_readers(binary, &uses);
    // Of two reasons at one address the first is given, so the more telling ones come first.
    let known = readers.iter().flat_map(|&reader| signal_handlers::known_code(binary, reader));
    let mut pins: Vec<_> = known.map(|address| pin_at(address, SkipReason::KnownToHandler(address))).collect();
    pins.extend(by_references(binary));
    text_bounds::check(binary, &uses, !readers.is_empty())?;
    let read = uses.iter().flat_map(|(_, used)| &used.read);
    pins.extend(read.map(|range| (range.clone(), SkipReason::ReadAsData(range.start))));
    pins.extend(by_function_starts(binary, &uses));
    pins.extend(between_markers(binary, &uses));
    pins.extend(exported_labels(binary));
    pins.extend(debugger_hooks(binary));
    pins.extend(
        binary
            .elf
            .sections
            .iter()
            .filter(|section| has_bounds_symbols(section))
            .map(|section| (section.range(), SkipReason::BoundedSection)),
    );
    pins.extend(embedded_builtins(binary));
    pins.extend(
        loader::uses_of_end(&binary.elf)
            .into_iter()
            .map(|(start, field)| pin_at(start + field.offset, SkipReason::LoaderEnd)),
    );
    let overlapped = binary.regions.iter().filter(|region| region.overlapped);
    pins.extend(overlapped.map(|region| (region.range.clone(), SkipReason::Unwind("two descriptions overlap"))));

    pins.sort_by_key(|(range, _)| range.start);
    let mut pinned = Table::<RegionId, _>::from(vec![None; binary.regions.len()]);
    let mut done = RegionId::default();
    for (range, reason) in pins {
        let regions = binary.regions.touching(range);
        pinned[regions.start.max(done)..regions.end.max(regions.start).max(done)].fill(Some(reason));
        done = done.max(regions.end);
    }
    Ok(Hazards { pinned, reads_interrupted_addresses: !readers.is_empty() })
}

fn by_references(binary: &Binary) -> Vec<Pin> {
    let mut pins = Vec::new();
    for reference in &binary.references {
        let to = reference.to;
        match reference.kind {
            ReferenceKind::Access if binary.regions.at(reference.from).is_some() => {
                pins.push(pin_at(to, SkipReason::ReadAsData(to)))
            }
            ReferenceKind::Listed => pins.push(pin_at(to, SkipReason::Listed(to))),
            ReferenceKind::Taken
                if binary.regions.starting_at(to).is_none()
                    && binary.function_at(to) != binary.function_at(reference.from) =>
            {
                pins.push(pin_at(to, SkipReason::LabelIsValue(to)));
            }
            ReferenceKind::Pointer | ReferenceKind::Number
                if binary.elf.read(to - 4) == Some(binary.elf.abi().rseq_signature.to_le_bytes()) =>
            {
                let start = binary.pointer_at(reference.from.saturating_sub(RSEQ_ABORT_OFFSET));
                pins.extend(start.into_iter().chain([to]).map(|address| pin_at(address, SkipReason::Restartable)));
            }
            _ => {}
        }
    }
    pins
}

fn pointer_uses(binary: &Binary) -> Vec<(RegionId, PointerUse)> {
    let takes_address = binary
        .references
        .iter()
        .filter(|reference| matches!(reference.kind, ReferenceKind::Taken | ReferenceKind::Immediate));
    let mut takers: Vec<RegionId> = takes_address.filter_map(|reference| binary.regions.at(reference.from)).collect();
    takers.sort_unstable();
    takers.dedup();
    takers.into_par_iter().map(|region| (region, pointer_use::find(binary, region))).collect()
}

/// An unwinder says that a copy starts elsewhere than its function's pointer does. Rust's backtraces
/// compare the two to find their first frame, for which a function hands on its own address.
fn by_function_starts(binary: &Binary, uses: &[(RegionId, PointerUse)]) -> Vec<Pin> {
    let may_look_up = binary.elf.is_static() || binary.elf.imports_any(&["_Unwind_FindEnclosingFunction"]);
    let (mut starts, askers) = (Vec::new(), binary.users_of(Landmark::StartFinder));
    for (region, used) in uses {
        let own = binary.regions.range(*region).start;
        starts.extend((may_look_up && used.handed_on.contains(&own)).then_some(own));
        starts.extend(used.compared.iter().filter(|_| askers.contains(region)));
    }
    // A start may also be sought in a table of functions.
    for table in askers.iter().flat_map(|&asker| inspect::operands(binary, asker).addresses) {
        let is_table = !binary.elf.code.contains(&table) && !binary.elf.is_got(table);
        starts.extend(is_table.then(|| function_table(binary, table)).into_iter().flatten());
    }
    starts.into_iter().map(|start| pin_at(start, SkipReason::StartIsLookedUp)).collect()
}

/// The functions in the records at `start`, if there are several.
fn function_table(binary: &Binary, start: InputAddr) -> Vec<InputAddr> {
    const LARGEST_RECORD: u32 = 32;
    let (mut functions, mut last_found) = (Vec::new(), start);
    for place in (start..start.saturating_add(TABLE_REACH).min(binary.next_data_start(start))).every(8) {
        let by_symbol =
            || symbol_address(binary.elf.exports.entries.get(binary.relocations.symbol_at(place)? as usize)?);
        match binary.pointer_at(place).or_else(by_symbol).filter(|&to| binary.regions.starting_at(to).is_some()) {
            Some(function) => {
                functions.push(function);
                last_found = place;
            }
            None if place - last_found >= LARGEST_RECORD => break,
            None => {}
        }
    }
    if functions.len() > 1 { functions } else { Vec::new() }
}

/// GNAT's run time knows its own frames as those between two functions that return their addresses.
/// With many such functions, the addresses are more likely the names of types.
fn between_markers(binary: &Binary, uses: &[(RegionId, PointerUse)]) -> Vec<Pin> {
    const MOST_MARKERS: usize = 4;
    const FARTHEST: usize = 64 << 10;
    let takers = uses.iter().map(|(region, _)| *region).filter(|&region| binary.facts[region].called);
    let markers: Vec<_> = takers.filter(|&region| inspect::is_marker(binary, region)).collect();
    let spans =
        markers.array_windows().map(|&[first, last]| binary.regions.range(first).start..binary.regions.range(last).end);
    let spans = spans.filter(|span| markers.len() <= MOST_MARKERS && span.size() <= FARTHEST);
    spans.map(|span| (span, SkipReason::BetweenMarkers)).collect()
}

/// A dynamic symbol that is no function marks a place which another file may compare a program counter with.
fn exported_labels(binary: &Binary) -> Vec<Pin> {
    let (functions, labels): (Vec<_>, Vec<_>) = (binary.elf.exports.defined())
        .filter(|export| binary.elf.code.contains(&export.2))
        .partition(|export| is_function(export.1));
    // Assembly may give a function no type, and then this is its only name.
    let named: FxHashSet<InputAddr> = functions.iter().map(|function| function.2).collect();
    let marks = labels
        .iter()
        .map(|label| label.2)
        .filter(|&at| binary.regions.starting_at(at).is_none() || named.contains(&at));
    marks.map(|address| pin_at(address, SkipReason::LabelIsValue(address))).collect()
}

/// Debuggers learn of events by a breakpoint on an empty function, which they may find by its address alone.
fn debugger_hooks(binary: &Binary) -> Vec<Pin> {
    let is_hook = |&region: &RegionId| match binary.callee_name(binary.regions.range(region).start) {
        b"" => binary.facts[region].called && inspect::only_returns(binary, region),
        name => DEBUGGER_HOOKS.contains(&name),
    };
    let small = binary.regions.keys().filter(|&region| binary.facts[region].instructions <= HOOK_INSTRUCTIONS);
    small.filter(is_hook).map(|hook| pin_at(binary.regions.range(hook).start, SkipReason::DebuggerHook)).collect()
}

/// The linker defines `__start_NAME` and `__stop_NAME` for a section named like a C identifier.
fn has_bounds_symbols(section: &Section) -> bool {
    section.is_code() && section.name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// V8 finds its builtins by offset from one base, maps them a second time, and walks their frames.
/// In a stripped file only its entry stubs are seen, as only they have unwind data.
fn embedded_builtins(binary: &Binary) -> Vec<Pin> {
    let names = binary.elf.name_table();
    let builtin = |symbol: u32| {
        [&b"Builtins_"[..], b"v8_Default_embedded_blob"]
            .iter()
            .any(|prefix| names.name_starts_with(&names.entries[symbol as usize], prefix))
    };
    let is_entry = |region: &Region| binary.arch().enters_v8(binary.elf.bytes(region.range.clone()));
    let found = binary.regions.iter().filter(|region| region.symbol.is_some_and(builtin) || is_entry(region));
    found.map(|region| (region.range.clone(), SkipReason::EmbeddedBuiltin)).collect()
}
