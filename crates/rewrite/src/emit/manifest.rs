//! Tells the checker what was done, so that it can verify each claim. `docs/safety.md` has the format.
//!
//! A record is five words of four bytes: its kind, and four values. A value that is unused or missing is zero.

use super::chunk::{Area, Note};
use super::linker::Linker;
use hotcold_binary::Result;
use hotcold_ids::InputAddr;
use hotcold_isa::Routine;
use hotcold_profile::TARGET_SLOTS;

const VERSION: u32 = 2;

enum Record {
    Version,
    Function,
    Entrance,
    Forward,
    TableLoad,
    Routine,
    Branch,
    Label,
    Checksum,
    RoutinesEnd,
}

pub(super) fn write(linker: &Linker) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut record = |kind: Record, values: &[u32]| {
        let words = [kind as u32].into_iter().chain(values.iter().copied()).chain([0; 4]).take(5);
        out.extend(words.flat_map(u32::to_le_bytes));
    };
    record(Record::Version, &[VERSION]);
    if let Some(unit) = linker.routines {
        for (routine, arguments, keeps_flags, words) in [
            (Routine::Count, 1, true, 1),
            (Routine::Record, 2, false, 2 * TARGET_SLOTS),
            (Routine::FirstRun, 1, false, 2),
            (Routine::Watch, 1, true, 1),
            (Routine::Rescue, 1, false, 1),
            (Routine::BeforeAction, 1, true, 1),
            (Routine::AfterAction, 1, true, 2),
            (Routine::AfterMask, 1, true, 2),
        ] {
            let address = linker.routine(routine)?.get();
            record(Record::Routine, &[address, arguments, keeps_flags.into(), words]);
        }
        record(Record::RoutinesEnd, &[linker.routine(Routine::Init)?.get()]);
        // The routines and their constants have no original to be compared with.
        let chunks = linker.units[unit].chunks.iter_enumerated();
        for (id, chunk) in chunks.filter(|(_, chunk)| chunk.area != Area::Fdes) {
            let address = linker.layout.chunk_address(unit, id);
            let mut bytes = vec![0; chunk.contents.bytes.len()];
            linker.write_chunk(unit, chunk, address, &mut bytes)?;
            let sum = xxhash_rust::xxh3::xxh3_64(&bytes);
            record(Record::Checksum, &[address.get(), bytes.len() as u32, sum as u32, (sum >> 32) as u32]);
        }
    }
    for (unit, entry) in linker.copies() {
        let function = linker.units[unit];
        record(Record::Function, &[entry.get()]);
        for &(old, place) in &function.entrances {
            record(Record::Entrance, &[old.get(), linker.layout.address(unit, place).get()]);
        }
        function.forwards.iter().for_each(|(at, _)| record(Record::Forward, &[at.get()]));
        function.labels.iter().for_each(|at| record(Record::Label, &[at.get()]));
    }
    for (address, note) in linker.notes() {
        if let Note::TableLoad { base, anchor, entries } = note {
            let [base, anchor] = [base, anchor].map(|address| address.as_ref().map_or(0, InputAddr::get));
            record(Record::TableLoad, &[address.get(), base, anchor, entries]);
        }
    }
    for branch in &linker.program.branches {
        record(Record::Branch, &[branch.instruction.start.get(), branch.block.get()]);
    }
    Ok(out)
}
