//! Code that cares where it is, as far as other code and data show it. What a function's own
//! instructions show is found when it is lifted.

use super::regions::{RegionId, name_table};
use super::{Mention, Survey};
use crate::Address;
use crate::elf::{Section, to_address};
use crate::error::SkipReason;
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

type Pin = (Range<Address>, SkipReason);

fn pin_at(address: Address, reason: SkipReason) -> Pin {
    (address..address + 1, reason)
}

#[derive(Default)]
pub struct Hazards {
    /// For each region, why it must stay as it is.
    pub pinned: Vec<Option<SkipReason>>,
}

pub fn find(survey: &Survey) -> Hazards {
    let mut pins = by_mention(survey);
    for used in pointer_uses(survey) {
        pins.extend(used.read.into_iter().map(|range| (range.clone(), SkipReason::ReadAsData(range.start))));
    }
    pins.extend(by_signal_handlers(survey));
    pins.extend(
        survey
            .elf
            .sections
            .iter()
            .filter(|section| has_bounds_symbols(section))
            .map(|section| (section.range(), SkipReason::BoundedSection)),
    );
    pins.extend(embedded_builtins(survey));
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
    Hazards { pinned }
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
                let start = pointer_at(survey, reference.from.wrapping_sub(RSEQ_ABORT_OFFSET));
                pins.extend(start.into_iter().chain([to]).map(|address| pin_at(address, SkipReason::Restartable)));
            }
            _ => {}
        }
    }
    pins
}

fn pointer_at(survey: &Survey, place: Address) -> Option<Address> {
    match survey.elf.position_independent {
        true => survey.relocations.pointer_at(place).map(|pointer| pointer.value),
        false => to_address(u64::from_le_bytes(survey.elf.read(place)?)),
    }
}

fn pointer_uses(survey: &Survey) -> Vec<PointerUse> {
    let takes_address =
        survey.references.iter().filter(|reference| matches!(reference.kind, Mention::Taken | Mention::Immediate));
    let mut takers: Vec<RegionId> = takes_address.filter_map(|reference| survey.regions.at(reference.from)).collect();
    takers.sort_unstable();
    takers.dedup();
    takers.into_par_iter().map(|region| pointer_use::find(survey, region)).collect()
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
        if let Some(label) = pointer_at(survey, place)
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
fn embedded_builtins(survey: &Survey) -> Vec<Pin> {
    let names = name_table(&survey.elf);
    let builtin = |symbol: u32| {
        [&b"Builtins_"[..], b"v8_Default_embedded_blob"]
            .iter()
            .any(|prefix| names.name_starts_with(&names.entries[symbol as usize], prefix))
    };
    let named = survey.regions.iter().filter(|region| region.symbol.is_some_and(builtin));
    named.map(|region| (region.range.clone(), SkipReason::EmbeddedBuiltin)).collect()
}
