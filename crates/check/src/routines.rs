//! The counting routines have no original. They are held against the manifest's checksums, and their unwind row.

use crate::address::New;
use crate::fault::Fault;
use crate::isa::{Isa, Operation};
use crate::pair::Pair;
use crate::unwind::{Cursor, FdeIndex, State};

pub fn check<'a, A: Isa>(pair: &Pair<'_, 'a, A>, fdes: &FdeIndex<'a, New>) -> Result<(), Fault> {
    let (manifest, mut states) = (pair.manifest, Cursor::new(&pair.new, fdes));
    let is_intact = manifest.checksums.iter().all(|(range, sum)| {
        let bytes = pair.new.bytes_at(range.start).get(..(range.end - range.start) as usize);
        bytes.map(xxhash_rust::xxh3::xxh3_64) == Some(*sum)
    });
    // They leave the stack pointer alone, so one row covers them. The stand-in for `DT_INIT` follows, and has none.
    let is_leaf = |state: State<New>| state.row.is_some_and(|row| row.is_at_entry(A::ABI)) && state.personality == 0;
    let are_covered = manifest.routines.iter().all(|routine| {
        let code = manifest.checksums.iter().find(|(range, _)| range.contains(&routine.address.0));
        code.is_some() && pair.is_new_code(routine.address) && is_leaf(states.at(routine.address))
    });
    let is_one_row = manifest.routines.first().is_none_or(|first| {
        let end = manifest.routines_end;
        (first.address.0..end.0).all(|at| is_leaf(states.at(New(at)))) && states.at(end).row.is_none()
    });
    // The loader calls that stand-in through a pointer.
    let mut hooks = manifest.functions.iter().filter_map(|function| function.hook);
    let is_marked = hooks.all(|(_, new)| pair.new.decode(new).is_marker());
    (is_intact && are_covered && is_one_row && is_marked)
        .then_some(())
        .ok_or(Fault::Structure("the counting routines are damaged"))
}
