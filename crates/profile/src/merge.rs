//! Adding profiles up. Capped sums and minima do not depend on order or grouping, and nothing is
//! dropped or rounded, so neither does the result.

use crate::{Arrival, COUNT_CAP, Error, Profile, Sample, Transfer};

trait Entry: Copy {
    fn key(&self) -> (u32, u32);
    fn count(&mut self) -> &mut u64;
    /// Takes over all but the count from an entry with the same key.
    fn absorb(&mut self, _other: &Self) {}
}

impl Entry for Arrival {
    fn key(&self) -> (u32, u32) {
        (self.at, 0)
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
    fn key(&self) -> (u32, u32) {
        (self.from, self.to)
    }

    fn count(&mut self) -> &mut u64 {
        &mut self.count
    }
}

impl Entry for Sample {
    fn key(&self) -> (u32, u32) {
        (self.at, 0)
    }

    fn count(&mut self) -> &mut u64 {
        &mut self.count
    }
}

fn add<T: Entry>(list: &mut Vec<T>, more: &[T], weight: u64) {
    list.extend(more.iter().copied().map(|mut entry| {
        *entry.count() = entry.count().saturating_mul(weight);
        entry
    }));
    list.retain_mut(|entry| {
        *entry.count() = COUNT_CAP.min(*entry.count());
        *entry.count() > 0
    });
    // This sort takes linear time on two sorted runs.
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
        self.add_lists(&Self::new(self.input), 1);
    }

    /// Adds `other`, `weight` times over, and normalizes.
    pub fn add(&mut self, other: &Self, weight: u64) -> Result<(), Error> {
        if other.input != self.input {
            return Err(Error::DifferentInputs);
        }
        self.add_lists(other, weight);
        Ok(())
    }

    fn add_lists(&mut self, other: &Self, weight: u64) {
        add(&mut self.arrivals, &other.arrivals, weight);
        add(&mut self.edges, &other.edges, weight);
        add(&mut self.indirect, &other.indirect, weight);
        add(&mut self.samples, &other.samples, weight);
        add(&mut self.branches, &other.branches, weight);
        add(&mut self.runs, &other.runs, weight);
    }
}
