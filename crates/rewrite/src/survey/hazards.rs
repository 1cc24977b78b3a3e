//! Code that cares where it is, as far as other code and data show it. What a function's own
//! instructions show is found when it is lifted.

use super::landmarks::Landmark;
use super::regions::{Region, RegionId, is_function, name_table};
use super::{Facts, Mention, Survey, text_bounds};
use crate::Address;
use crate::elf::{Section, symbol_address};
use crate::error::{Result, SkipReason};
use crate::x86_64::inspect;
use crate::x86_64::pointer_use::{self, PointerUse};
use rayon::prelude::*;
use std::ops::Range;

/// The four bytes before a restartable sequence's abort handler.
const RSEQ_SIGNATURE: u32 = 0x5305_3053;
/// From a `struct rseq_cs`'s start address to its abort address.
const RSEQ_ABORT_OFFSET: Address = 16;
/// How far a table of fault fix-ups is followed, in bytes.
const FIXUP_TABLE_REACH: Address = 4096;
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

type Pin = (Range<Address>, SkipReason);

fn pin_at(address: Address, reason: SkipReason) -> Pin {
    (address..address + 1, reason)
}

#[derive(Default)]
pub struct Hazards {
    /// For each region, why it must stay as it is.
    pub pinned: Vec<Option<SkipReason>>,
}

pub fn find(survey: &Survey) -> Result<Hazards> {
    // Of two reasons at one address the first is given, so the more telling ones come first.
    let mut pins = by_signal_handlers(survey);
    pins.extend(by_mention(survey));
    let uses = pointer_uses(survey);
    text_bounds::check(survey, &uses)?;
    let read = uses.iter().flat_map(|(_, used)| &used.read);
    pins.extend(read.map(|range| (range.clone(), SkipReason::ReadAsData(range.start))));
    pins.extend(by_function_starts(survey, &uses));
    pins.extend(between_markers(survey, &uses));
    pins.extend(exported_labels(survey));
    pins.extend(debugger_hooks(survey));
    pins.extend(
        survey
            .elf
            .sections
            .iter()
            .filter(|section| has_bounds_symbols(section))
            .map(|section| (section.range(), SkipReason::BoundedSection)),
    );
    pins.extend(embedded_builtins(survey));
    pins.extend(
        crate::elf::loader::mentions_of_end(&survey.elf).into_iter().map(|at| pin_at(at, SkipReason::LoaderEnd)),
    );
    let overlapped = survey.regions.iter().filter(|region| region.overlapped);
    pins.extend(overlapped.map(|region| (region.range.clone(), SkipReason::Unwind("two descriptions overlap"))));

    pins.sort_by_key(|(range, _)| range.start);
    let mut pinned = vec![None; survey.regions.len()];
    let mut done = 0;
    for (range, reason) in pins {
        let regions = survey.regions.touching(range);
        for region in regions.start.max(done)..regions.end {
            pinned[region as usize] = Some(reason);
        }
        done = done.max(regions.end);
    }
    Ok(Hazards { pinned })
}

fn by_mention(survey: &Survey) -> Vec<Pin> {
    let mut pins = Vec::new();
    for reference in &survey.references {
        let to = reference.to;
        match reference.kind {
            Mention::Access if survey.regions.at(reference.from).is_some() => {
                pins.push(pin_at(to, SkipReason::ReadAsData(to)))
            }
            Mention::Listed => pins.push(pin_at(to, SkipReason::Listed(to))),
            Mention::Taken
                if survey.regions.starting_at(to).is_none()
                    && survey.function_at(to) != survey.function_at(reference.from) =>
            {
                pins.push(pin_at(to, SkipReason::LabelIsValue(to)));
            }
            Mention::Pointer | Mention::Number if survey.elf.read(to - 4) == Some(RSEQ_SIGNATURE.to_le_bytes()) => {
                let start = survey.pointer_at(reference.from.wrapping_sub(RSEQ_ABORT_OFFSET));
                pins.extend(start.into_iter().chain([to]).map(|address| pin_at(address, SkipReason::Restartable)));
            }
            _ => {}
        }
    }
    pins
}

fn pointer_uses(survey: &Survey) -> Vec<(RegionId, PointerUse)> {
    let takes_address =
        survey.references.iter().filter(|reference| matches!(reference.kind, Mention::Taken | Mention::Immediate));
    let mut takers: Vec<RegionId> = takes_address.filter_map(|reference| survey.regions.at(reference.from)).collect();
    takers.sort_unstable();
    takers.dedup();
    takers.into_par_iter().map(|region| (region, pointer_use::find(survey, region))).collect()
}

/// An unwinder says that a copy starts elsewhere than its function's pointer does. Rust's backtraces
/// compare the two to find their first frame, for which a function hands on its own address.
fn by_function_starts(survey: &Survey, uses: &[(RegionId, PointerUse)]) -> Vec<Pin> {
    let may_look_up = survey.elf.is_static() || survey.elf.imports_any(&["_Unwind_FindEnclosingFunction"]);
    let (mut starts, askers) = (Vec::new(), survey.users_of(Landmark::StartFinder));
    for (region, used) in uses {
        let own = survey.regions.range(*region).start;
        starts.extend((may_look_up && used.handed_on.contains(&own)).then_some(own));
        starts.extend(used.compared.iter().filter(|_| askers.contains(region)));
    }
    // A start may also be sought in a table of functions.
    for table in askers.iter().flat_map(|&asker| inspect::mentions(survey, asker).addresses) {
        let is_table = !survey.elf.code.contains(&table) && !survey.elf.is_got(table);
        starts.extend(is_table.then(|| function_table(survey, table)).into_iter().flatten());
    }
    starts.into_iter().map(|start| pin_at(start, SkipReason::StartIsLookedUp)).collect()
}

/// The functions in the records at `start`, if there are several.
fn function_table(survey: &Survey, start: Address) -> Vec<Address> {
    const LARGEST_RECORD: Address = 32;
    let (mut functions, mut last_found) = (Vec::new(), start);
    for place in (start..start.saturating_add(FIXUP_TABLE_REACH).min(survey.next_data_start(start))).step_by(8) {
        let by_symbol =
            || symbol_address(survey.elf.exports.entries.get(survey.relocations.symbol_at(place)? as usize)?);
        match survey.pointer_at(place).or_else(by_symbol).filter(|&to| survey.regions.starting_at(to).is_some()) {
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
fn between_markers(survey: &Survey, uses: &[(RegionId, PointerUse)]) -> Vec<Pin> {
    const MOST_MARKERS: usize = 4;
    const FARTHEST: usize = 64 << 10;
    let takers = uses.iter().map(|(region, _)| *region).filter(|&region| survey.facts[region as usize].called);
    let markers: Vec<_> = takers.filter(|&region| inspect::is_marker(survey, region)).collect();
    let spans =
        markers.array_windows().map(|&[first, last]| survey.regions.range(first).start..survey.regions.range(last).end);
    let spans = spans.filter(|span| markers.len() <= MOST_MARKERS && span.len() <= FARTHEST);
    spans.map(|span| (span, SkipReason::BetweenMarkers)).collect()
}

/// A dynamic symbol that is no function marks a place which another file may compare a program counter with.
fn exported_labels(survey: &Survey) -> Vec<Pin> {
    let (functions, labels): (Vec<_>, Vec<_>) = (survey.elf.exports.defined())
        .filter(|export| survey.elf.code.contains(&export.2))
        .partition(|export| is_function(export.1));
    // Assembly may give a function no type, and then this is its only name.
    let is_second_name = |address| functions.iter().any(|function| function.2 == address);
    let marks =
        labels.iter().map(|label| label.2).filter(|&at| survey.regions.starting_at(at).is_none() || is_second_name(at));
    marks.map(|address| pin_at(address, SkipReason::LabelIsValue(address))).collect()
}

/// Debuggers learn of events by a breakpoint on an empty function, which they may find by its address alone.
fn debugger_hooks(survey: &Survey) -> Vec<Pin> {
    let is_hook = |(region, facts): &(&Region, &Facts)| match survey.callee_name(region.range.start) {
        b"" => facts.called && inspect::only_returns(survey.elf.bytes(region.range.clone())),
        name => DEBUGGER_HOOKS.contains(&name),
    };
    let small = survey.regions.iter().zip(&survey.facts).filter(|(_, facts)| facts.instructions <= HOOK_INSTRUCTIONS);
    small.filter(is_hook).map(|(region, _)| pin_at(region.range.start, SkipReason::DebuggerHook)).collect()
}

/// Whatever code a handler that reads the interrupted program counter mentions, itself, through
/// its callees, or through the tables that they read.
fn by_signal_handlers(survey: &Survey) -> Vec<Pin> {
    let elf = &survey.elf;
    let installs_handlers =
        elf.exports.entries.len() <= 1 || memchr::memmem::find(elf.exports.strings, b"sigaction\0").is_some();
    let is_handler = |&region: &RegionId| {
        let start = survey.regions.range(region).start;
        let escapes = |mention| !matches!(mention, Mention::Jump | Mention::ConditionalJump);
        installs_handlers
            && survey.facts[region as usize].may_read_signal_context
            && survey.references_into(start..start + 1).iter().any(|reference| escapes(reference.kind))
            && inspect::reads_interrupted_address(survey, region)
    };
    let mut pins = Vec::new();
    for handler in (0..survey.regions.len() as RegionId).filter(is_handler) {
        let own = inspect::mentions(survey, handler);
        let helpers = own.callees.iter().filter_map(|&callee| survey.regions.starting_at(callee));
        let addresses =
            helpers.flat_map(|helper| inspect::mentions(survey, helper).addresses).chain(own.addresses.iter().copied());
        for address in addresses {
            let address = survey.pointer_at(address).filter(|_| elf.is_got(address)).unwrap_or(address);
            let known = if elf.code.contains(&address) { vec![address] } else { fixup_table(survey, address) };
            pins.extend(known.into_iter().map(|address| pin_at(address, SkipReason::KnownToHandler(address))));
        }
    }
    pins
}

/// The labels, absolute or relative to their own word, in the data at `start`.
fn fixup_table(survey: &Survey, start: Address) -> Vec<Address> {
    let is_label =
        |address: &Address| survey.regions.at(*address).is_some() && survey.regions.starting_at(*address).is_none();
    let relative = |place: Address| Some(place.wrapping_add_signed(i32::from_le_bytes(survey.elf.read(place)?)));
    let mut labels = Vec::new();
    let mut last_found = start;
    for place in (start..start.saturating_add(FIXUP_TABLE_REACH)).step_by(4) {
        if let Some(label) = survey
            .pointer_at(place)
            .filter(|address| survey.elf.code.contains(address))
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
        |&address: &Address| survey.regions.at(address).is_none() || inspect::starts_instruction(survey, address);
    if labels.len() > 1 && labels.iter().any(is_label) && labels.iter().all(is_plausible) { labels } else { Vec::new() }
}

/// The linker defines `__start_NAME` and `__stop_NAME` for a section named like a C identifier.
fn has_bounds_symbols(section: &Section) -> bool {
    section.is_code() && section.name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// V8 finds its builtins by offset from one base, maps them a second time, and walks their frames.
/// In a stripped file only its entry stubs are seen, as only they have unwind data.
fn embedded_builtins(survey: &Survey) -> Vec<Pin> {
    let names = name_table(&survey.elf);
    let builtin = |symbol: u32| {
        [&b"Builtins_"[..], b"v8_Default_embedded_blob"]
            .iter()
            .any(|prefix| names.name_starts_with(&names.entries[symbol as usize], prefix))
    };
    let is_entry = |region: &Region| inspect::enters_v8(survey.elf.bytes(region.range.clone()));
    let found = survey.regions.iter().filter(|region| region.symbol.is_some_and(builtin) || is_entry(region));
    found.map(|region| (region.range.clone(), SkipReason::EmbeddedBuiltin)).collect()
}
