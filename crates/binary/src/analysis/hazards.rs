//! Code that cares where it is, as far as other code and data show it. What a function's own
//! instructions show is found when it is lifted.

use super::binary::Binary;
use super::landmarks::Landmark;
use super::pointer_use::{self, PointerUse};
use super::reference::ReferenceKind;
use super::regions::{Region, RegionId};
use super::{inspect, text_bounds};
use crate::elf::{Section, is_function, loader, symbol_address};
use crate::error::{Result, SkipReason};
use hotcold_ids::{AddressRange, InputAddr, Table};
use rayon::prelude::*;
use std::ops::Range;

/// The four bytes before a restartable sequence's abort handler.
const RSEQ_SIGNATURE: u32 = 0x5305_3053;
/// From a `struct rseq_cs`'s start address to its abort address.
const RSEQ_ABORT_OFFSET: u32 = 16;
/// How far a table of fault fix-ups is followed, in bytes.
const FIXUP_TABLE_REACH: u32 = 4096;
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

/// For each region, why it must stay as it is.
pub fn find(binary: &Binary) -> Result<Table<RegionId, Option<SkipReason>>> {
    // Of two reasons at one address the first is given, so the more telling ones come first.
    let mut pins = by_signal_handlers(binary);
    pins.extend(by_references(binary));
    let uses = pointer_uses(binary);
    text_bounds::check(binary, &uses)?;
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
    Ok(pinned)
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
                if binary.elf.read(to - 4) == Some(RSEQ_SIGNATURE.to_le_bytes()) =>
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
    for place in (start..start.saturating_add(FIXUP_TABLE_REACH).min(binary.next_data_start(start))).every(8) {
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
    let is_second_name = |address| functions.iter().any(|function| function.2 == address);
    let marks =
        labels.iter().map(|label| label.2).filter(|&at| binary.regions.starting_at(at).is_none() || is_second_name(at));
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

/// Whatever code a handler that reads the interrupted program counter refers to, itself, through
/// its callees, or through the tables that they read.
fn by_signal_handlers(binary: &Binary) -> Vec<Pin> {
    let elf = &binary.elf;
    let installs_handlers =
        elf.exports.entries.len() <= 1 || memchr::memmem::find(elf.exports.strings, b"sigaction\0").is_some();
    let is_handler = |&region: &RegionId| {
        let start = binary.regions.range(region).start;
        let escapes = |kind: ReferenceKind| !kind.is_jump();
        installs_handlers
            && binary.facts[region].may_read_signal_context
            && binary.references_into(start.byte()).iter().any(|reference| escapes(reference.kind))
            && inspect::reads_interrupted_address(binary, region)
    };
    let mut pins = Vec::new();
    for handler in binary.regions.keys().filter(is_handler) {
        let own = inspect::operands(binary, handler);
        let helpers = own.callees.iter().filter_map(|&callee| binary.regions.starting_at(callee));
        let addresses =
            helpers.flat_map(|helper| inspect::operands(binary, helper).addresses).chain(own.addresses.iter().copied());
        for address in addresses {
            let address = binary.pointer_at(address).filter(|_| elf.is_got(address)).unwrap_or(address);
            let known = if elf.code.contains(&address) { vec![address] } else { fixup_table(binary, address) };
            pins.extend(known.into_iter().map(|address| pin_at(address, SkipReason::KnownToHandler(address))));
        }
    }
    pins
}

/// The labels, absolute or relative to their own word, in the data at `start`.
fn fixup_table(binary: &Binary, start: InputAddr) -> Vec<InputAddr> {
    let is_label =
        |address: &InputAddr| binary.regions.at(*address).is_some() && binary.regions.starting_at(*address).is_none();
    let relative = |place: InputAddr| Some(place.wrapping_add_signed(i32::from_le_bytes(binary.elf.read(place)?)));
    let mut labels = Vec::new();
    let mut last_found = start;
    for place in (start..start.saturating_add(FIXUP_TABLE_REACH)).every(4) {
        if let Some(label) = binary
            .pointer_at(place)
            .filter(|address| binary.elf.code.contains(address))
            .or(relative(place).filter(is_label))
        {
            labels.push(label);
            last_found = place;
        } else if place - last_found >= 16 {
            break;
        }
    }
    // With functions alone it is a table of functions, and a misread jump table leads into instructions.
    let is_plausible =
        |&address: &InputAddr| binary.regions.at(address).is_none() || inspect::starts_instruction(binary, address);
    if labels.len() > 1 && labels.iter().any(is_label) && labels.iter().all(is_plausible) { labels } else { Vec::new() }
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
