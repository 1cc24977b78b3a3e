//! The figures that are compared before and after.

use crate::heat::{Execution, Heat, Stretch};
use rustc_hash::FxHashMap;

pub const CACHE_LINE_BYTES: u32 = 64;
const PAGE_BYTES: u32 = 4096;
const PERCENTS: [u32; 3] = [90, 99, 100];

pub struct Figure {
    pub key: String,
    pub label: String,
    pub before: u128,
    pub after: u128,
}

/// The executed bytes of a stretch in each aligned unit that it touches, by the unit's number.
pub fn spread<S>(stretch: &Stretch<S>, unit: u32) -> impl Iterator<Item = (u32, u128)> {
    let (start, end) = (stretch.range.start.get(), stretch.range.end.get());
    (start / unit..end.div_ceil(unit)).map(move |number| {
        let bytes = end.min((number + 1) * unit) - start.max(number * unit);
        (number, u128::from(bytes) * u128::from(stretch.count))
    })
}

/// The fewest units that hold each of `PERCENTS` of the executed bytes.
fn footprint<S>(stretches: &[Stretch<S>], unit: u32) -> [u128; 3] {
    let mut units = FxHashMap::<u32, u128>::default();
    for (number, weight) in stretches.iter().flat_map(|stretch| spread(stretch, unit)) {
        *units.entry(number).or_default() += weight;
    }
    let mut weights: Vec<u128> = units.into_values().collect();
    weights.sort_unstable_by(|left, right| right.cmp(left));
    let total: u128 = weights.iter().sum();
    PERCENTS.map(|percent| {
        let held_before = weights.iter().scan(0, |sum, weight| Some(std::mem::replace(sum, *sum + weight)));
        held_before.take_while(|held| held * 100 < total * u128::from(percent)).count() as u128
    })
}

fn measure<S>(Execution { stretches, tally }: &Execution<S>) -> Vec<(String, String, u128)> {
    let mut figures = Vec::new();
    for (key, label, unit) in [("pages", "Pages", PAGE_BYTES), ("cache_lines", "Cache lines", CACHE_LINE_BYTES)] {
        figures.extend(PERCENTS.into_iter().zip(footprint(stretches, unit)).map(|(percent, units)| {
            (format!("{key}_{percent}"), format!("{label} that hold {percent}% of execution"), units)
        }));
    }
    let executed = [
        ("instructions", "Instructions", tally.instructions),
        ("branches", "Conditional branches", tally.branches),
        ("branches_taken", "Conditional branches taken", tally.branches_taken),
        ("jumps", "Direct jumps", tally.jumps),
        ("indirect_jumps", "Indirect jumps", tally.indirect_jumps),
        ("calls", "Calls", tally.calls),
    ];
    figures.extend(executed.map(|(key, label, count)| (key.into(), label.into(), count)));
    figures
}

pub fn compare(heat: &Heat) -> Vec<Figure> {
    let (before, after) = rayon::join(|| measure(&heat.before), || measure(&heat.after));
    let pairs = before.into_iter().zip(after);
    pairs.map(|((key, label, before), (_, _, after))| Figure { key, label, before, after }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotcold_ids::InputAddr;

    #[test]
    fn the_hottest_units_are_taken_first() {
        let stretch =
            |start, bytes, count| Stretch { range: InputAddr::new(start).spanning(bytes), count, function: None };
        // Lines 0, 1, 2 and 100 hold 5, 900, 90 and 5 of 1,000 executed bytes.
        let stretches = [stretch(59, 5, 1), stretch(118, 11, 90), stretch(6400, 5, 1)];
        assert_eq!(footprint(&stretches, CACHE_LINE_BYTES), [1, 2, 4]);
        assert_eq!(footprint(&stretches, PAGE_BYTES), [1, 1, 2]);
        assert_eq!(footprint(&stretches[..0], PAGE_BYTES), [0, 0, 0]);
    }
}
