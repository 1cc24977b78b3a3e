//! Puts events in order, follows what each process has mapped, and tallies samples by file.

use crate::recording::{Identity, MappedFile, Recording};
use crate::records::{Event, Happening, Mapping};
use hotcold_isa::SampledRegisters;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

/// Registers are read only when their file is known, so some are kept: 136 MiB at most.
const REGISTERS_PER_POINT: usize = 24;
const MOST_REGISTERS: usize = 1 << 20;

/// A part of a file in memory.
#[derive(Clone, Copy, Default)]
struct Window {
    start: u64,
    end: u64,
    /// What turns an address into an offset in the file.
    shift: u64,
    file: usize,
}

/// By start. A child shares its parent's until either maps something.
type Space = Arc<BTreeMap<u64, Window>>;

#[derive(Default)]
pub struct Collector {
    waiting: Vec<Event>,
    /// The latest time of the round before.
    settled: u64,
    spaces: FxHashMap<u32, Space>,
    file_numbers: FxHashMap<Identity, usize>,
    registers_kept: usize,
    recording: Recording,
}

impl Collector {
    pub fn add(&mut self, event: Event) {
        if !matches!(event.what, Happening::Other) {
            self.waiting.push(event);
        }
    }

    /// Each processor has its own buffer, and a round reads each once. So nothing that is still to
    /// come is older than what the round before this one read.
    pub fn end_round(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|event| event.time);
        let ready = waiting.partition_point(|event| event.time <= self.settled);
        self.settled = waiting.last().map_or(self.settled, |event| event.time);
        waiting.drain(..ready).for_each(|event| self.apply(event));
        self.waiting = waiting;
    }

    pub fn finish(mut self) -> Recording {
        self.settled = u64::MAX;
        self.end_round();
        self.recording.files.sort_by_key(|file| std::cmp::Reverse(file.samples));
        self.recording
    }

    fn apply(&mut self, Event { process, what, .. }: Event) {
        match what {
            Happening::Sample { at, branches, registers } => self.sample(process, at, &branches, registers.as_deref()),
            Happening::Map(mapping) => self.map(process, *mapping),
            Happening::Exec => drop(self.spaces.remove(&process)),
            Happening::Fork { parent } => {
                let space = self.spaces.get(&parent).cloned().unwrap_or_default();
                self.spaces.insert(process, space);
            }
            Happening::Lost(count) => self.recording.lost = self.recording.lost.saturating_add(count),
            Happening::Other => {}
        }
    }

    /// Unmapping has no record: a mapping lasts until another covers it.
    fn map(&mut self, process: u32, Mapping { addresses, offset, file }: Mapping) {
        let (start, end) = (addresses.start, addresses.end);
        let space = Arc::make_mut(self.spaces.entry(process).or_default());
        while let Some((_, &old)) = space.range(..end).next_back().filter(|(_, old)| old.end > start && start < end) {
            space.remove(&old.start);
            let rests = [Window { end: start, ..old }, Window { start: end, ..old }];
            space.extend(rests.into_iter().filter(|rest| rest.start < rest.end).map(|rest| (rest.start, rest)));
        }
        // The others have names such as `[vdso]` and `//anon`.
        if start < end && matches!(file.path.as_os_str().as_bytes(), [b'/', second, ..] if *second != b'/') {
            let files = &mut self.recording.files;
            let file = *self.file_numbers.entry(file).or_insert_with_key(|identity| {
                let (points, registers, branches, runs) = Default::default();
                files.push(MappedFile { identity: identity.clone(), samples: 0, points, registers, branches, runs });
                files.len() - 1
            });
            space.insert(start, Window { start, end, shift: offset.wrapping_sub(start), file });
        }
    }

    fn sample(&mut self, process: u32, at: u64, branches: &[(u64, u64)], registers: Option<&SampledRegisters>) {
        self.recording.samples += 1;
        let (Some(space), files) = (self.spaces.get(&process), &mut self.recording.files) else { return };
        let mut window = Window::default();
        let mut locate = |address: u64| {
            if !(window.start..window.end).contains(&address) {
                window = *space.range(..=address).next_back().filter(|(_, window)| address < window.end)?.1;
            }
            Some((window.file, address.wrapping_add(window.shift)))
        };
        if let Some((file, offset)) = locate(at) {
            files[file].samples += 1;
            let count = *files[file].points.entry(offset).and_modify(|count| *count += 1).or_insert(1);
            if let Some(&registers) = registers {
                let kept = files[file].registers.entry(offset).or_default();
                if kept.len() < REGISTERS_PER_POINT && self.registers_kept < MOST_REGISTERS {
                    kept.reserve_exact(1);
                    kept.push(registers);
                    self.registers_kept += 1;
                } else if let Some(old) = kept.get_mut((FxBuildHasher.hash_one((offset, count)) % count) as usize) {
                    *old = registers;
                }
            }
        }
        let mut arrived: Option<(usize, u64)> = None;
        for &(from, to) in branches.iter().rev() {
            let (from, to) = (locate(from), locate(to));
            let offset_in = |file, end: Option<(usize, u64)>| end.filter(|end| end.0 == file).map(|end| end.1);
            if let Some((file, last)) = from {
                *files[file].branches.entry((Some(last), offset_in(file, to))).or_default() += 1;
                if let Some(first) = offset_in(file, arrived).filter(|&first| first <= last) {
                    *files[file].runs.entry((first, last)).or_default() += 1;
                }
            }
            if let Some((file, target)) = to.filter(|to| offset_in(to.0, from).is_none()) {
                *files[file].branches.entry((None, Some(target))).or_default() += 1;
            }
            arrived = to;
        }
    }
}
