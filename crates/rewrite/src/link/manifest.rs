//! Tells the checker what was done, so that it can verify each claim. `docs/safety.md` has the format.

use super::Linker;
use crate::body::Note;
use crate::chunk::Target;
use crate::x86_64::runtime::Routine;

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
}

pub(super) fn write(linker: &Linker) -> Vec<u8> {
    let mut out = Vec::new();
    let mut record = |kind: Record, values: &[u32]| {
        let words = [kind as u32].into_iter().chain(values.iter().copied()).chain([0; 4]).take(5);
        out.extend(words.flat_map(u32::to_le_bytes));
    };
    record(Record::Version, &[VERSION]);
    if linker.program.counting.is_some() {
        for (routine, arguments, keeps_flags) in [
            (Routine::Count, 1, true),
            (Routine::Record, 2, false),
            (Routine::FirstRun, 1, false),
            (Routine::Watch, 1, true),
            (Routine::Rescue, 1, false),
        ] {
            record(Record::Routine, &[linker.resolve(0, Target::Routine(routine)), arguments, keeps_flags.into()]);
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
