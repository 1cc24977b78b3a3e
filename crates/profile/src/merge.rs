//! Adding profiles up. Capped sums and minima do not depend on order or grouping, and nothing is
//! dropped or rounded, so neither does the result.

use crate::format::Error;
use crate::profile::{Arrival, COUNT_CAP, Profile, Sample, Transfer};
use hotcold_ids::InputAddr;

trait Entry: Copy {
    type Key: Ord;

    fn key(&self) -> Self::Key;
    fn count(&mut self) -> &mut u64;
    /// Takes over all but the count from an entry with the same key.
    fn absorb(&mut self, _other: &Self) {}
}

impl Entry for Arrival {
    type Key = InputAddr;

    fn key(&self) -> Self::Key {
        self.at
    }

    fn count(&mut self) -> &mut u64 {
        &mut self.count
    }

    fn absorb(&mut self, other: &Self) {
        // A rank of zero was not recorded.
        self.first_run = self.first_run.into_iter().chain(other.first_run).min_by_key(|rank| rank.wrapping_sub(1));
    }
}

impl Entry for Transfer {
    type Key = (InputAddr, InputAddr);

    fn key(&self) -> Self::Key {
        (self.from, self.to)
    }

    fn count(&mut self) -> &mut u64 {
        &mut self.count
    }
}

impl Entry for Sample {
    type Key = InputAddr;

    fn key(&self) -> Self::Key {
        self.at
    }

    fn count(&mut self) -> &mut u64 {
        &mut self.count
    }
}

fn append<T: Entry>(list: &mut Vec<T>, more: &[T], weight: u64) {
    list.extend(more.iter().copied().map(|mut entry| {
        *entry.count() = entry.count().saturating_mul(weight);
        entry
    }));
}

fn normalize<T: Entry>(list: &mut Vec<T>) {
    list.retain_mut(|entry| {
        *entry.count() = COUNT_CAP.min(*entry.count());
        *entry.count() > 0
    });
    // The stable sort is quick on a few sorted runs.
    list.sort_by_key(T::key);
    list.dedup_by(|next, kept| {
        let same = next.key() == kept.key();
        if same {
            *kept.count() = COUNT_CAP.min(*kept.count() + *next.count());
            kept.absorb(next);
        }
        same
    });
}

impl Profile {
    /// Sorts the lists, adds up their repeated entries, drops zeros and caps the counts.
    pub fn normalize(&mut self) {
        normalize(&mut self.arrivals);
        normalize(&mut self.samples);
        self.transfers_mut().into_iter().for_each(normalize);
    }

    pub(crate) fn transfers(&self) -> [&Vec<Transfer>; 5] {
        [&self.edges, &self.indirect, &self.branches, &self.runs, &self.outcomes]
    }

    pub(crate) fn transfers_mut(&mut self) -> [&mut Vec<Transfer>; 5] {
        [&mut self.edges, &mut self.indirect, &mut self.branches, &mut self.runs, &mut self.outcomes]
    }

    fn entries(&self) -> usize {
        let transfers = self.transfers().map(Vec::len);
        self.arrivals.len() + self.samples.len() + transfers.iter().sum::<usize>()
    }
}

/// A running total. It holds at most twice the result and one profile more, however many are added.
#[derive(Default)]
pub struct Sum {
    total: Option<Profile>,
    /// How many entries were left when it was last normalized.
    distinct: usize,
}

impl Sum {
    /// Adds a profile, `weight` times over.
    pub fn add(&mut self, profile: &Profile, weight: u64) -> Result<(), Error> {
        let total = self.total.get_or_insert_with(|| Profile::new(profile.input));
        if profile.input != total.input {
            return Err(Error::DifferentInputs);
        }
        if profile.changed_own_code {
            return Err(Error::ChangedOwnCode);
        }
        append(&mut total.arrivals, &profile.arrivals, weight);
        append(&mut total.samples, &profile.samples, weight);
        total.transfers_mut().into_iter().zip(profile.transfers()).for_each(|(list, more)| append(list, more, weight));
        if total.entries() > 2 * self.distinct {
            total.normalize();
            self.distinct = total.entries();
        }
        Ok(())
    }

    /// `None` if nothing was added.
    pub fn finish(mut self) -> Option<Profile> {
        self.total.iter_mut().for_each(Profile::normalize);
        self.total
    }
}
