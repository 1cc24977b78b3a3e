//! Tells the checker what was done, so that it can verify each claim. `docs/safety.md` has the format.

use super::Linker;
use crate::body::Note;
use crate::chunk::{Area, Place, Target};
use crate::x86_64::runtime::Routine;
use hotcold_profile::TARGET_SLOTS;

const VERSION: u32 = 2;

enum Record {
    Version,
    Function,
    Entrance,
    Forward,
    Dispatch,
    Routine,
    Branch,
    Label,
    Checksum,
    RoutinesEnd,
}

pub(super) fn write(linker: &Linker) -> Vec<u8> {
    let mut out = Vec::new();
    let mut record = |kind: Record, values: &[u32]| {
        let words = [kind as u32].into_iter().chain(values.iter().copied()).chain([0; 4]).take(5);
        out.extend(words.flat_map(u32::to_le_bytes));
    };
    record(Record::Version, &[VERSION]);
    if linker.program.counting.is_some() {
        for (routine, arguments, keeps_flags, words) in [
            (Routine::Count, 1, true, 1),
            (Routine::Record, 2, false, 2 * TARGET_SLOTS),
            (Routine::FirstRun, 1, false, 2),
            (Routine::Watch, 1, true, 1),
            (Routine::Rescue, 1, false, 1),
            (Routine::BeforeAction, 1, true, 1),
            (Routine::AfterAction, 1, false, 2),
            (Routine::AfterMask, 1, false, 2),
        ] {
            let address = linker.resolve(0, Target::Routine(routine));
            record(Record::Routine, &[address, arguments, keeps_flags.into(), words]);
        }
        record(Record::RoutinesEnd, &[linker.resolve(0, Target::Routine(Routine::Init))]);
        // The routines and their constants have no original to be compared with.
        let chunks = (0..).zip(&linker.program.functions[0].chunks);
        for (number, chunk) in chunks.filter(|(_, chunk)| chunk.area != Area::Frames) {
            let address = linker.layout.address(0, Place { chunk: number, offset: 0 });
            let mut bytes = vec![0; chunk.bytes.len()];
            linker.write_chunk(0, chunk, address, &mut bytes);
            let sum = xxhash_rust::xxh3::xxh3_64(&bytes);
            record(Record::Checksum, &[address, bytes.len() as u32, sum as u32, (sum >> 32) as u32]);
        }
    }
    for (index, function) in linker.program.functions.iter().enumerate().filter(|(_, function)| function.address != 0) {
        record(Record::Function, &[function.address]);
        function
            .entrances
            .iter()
            .for_each(|&(old, place)| record(Record::Entrance, &[old, linker.layout.address(index, place)]));
        function.forwards.iter().for_each(|&(at, _)| record(Record::Forward, &[at]));
        function.labels.iter().for_each(|&at| record(Record::Label, &[at]));
    }
    for (address, note) in linker.notes() {
        if let Note::Dispatch { base_value, anchor, entries } = note {
            record(Record::Dispatch, &[address, base_value, anchor, entries]);
        }
    }
    linker.program.branches.iter().for_each(|branch| record(Record::Branch, &[branch.instruction.start, branch.block]));
    out
}
