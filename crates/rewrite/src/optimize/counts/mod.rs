//! Lays a profile over a lifted function. Counts that fit no block or edge are ignored.

mod branches;
mod clock;
pub mod network;

use crate::Address;
use crate::error::{Error, Result};
use crate::function::{Destination, Exit, Function};
use crate::survey::regions::RegionId;
use crate::survey::{Survey, within};
use hotcold_profile::{Fingerprint, Profile};
use std::borrow::Cow;

/// A profile of `input` with its samples turned into counts, as if they had been counted.
pub fn infer_counts<'p>(input: &[u8], profile: &'p Profile) -> Result<Cow<'p, Profile>> {
    if profile.input != Fingerprint::of(input) {
        return Err(Error::ForeignProfile);
    }
    Ok(if profile.is_sampled() { resolve(&Survey::new(input)?, profile) } else { Cow::Borrowed(profile) })
}

/// The same, where the file is surveyed already.
pub fn resolve<'p>(survey: &Survey, profile: &'p Profile) -> Cow<'p, Profile> {
    if !profile.is_sampled() {
        return Cow::Borrowed(profile);
    }
    let (arrivals, edges, indirect) = (profile.arrivals.clone(), profile.edges.clone(), profile.indirect.clone());
    let exact = Profile { arrivals, edges, indirect, ..Profile::new(profile.input) };
    Cow::Owned(sum(profile.input, vec![exact, clock::infer(survey, profile), branches::infer(survey, profile)]))
}

pub fn sum(input: Fingerprint, parts: Vec<Profile>) -> Profile {
    let mut sum = Profile::new(input);
    for part in parts {
        sum.arrivals.extend(part.arrivals);
        sum.edges.extend(part.edges);
        sum.indirect.extend(part.indirect);
    }
    sum.normalize();
    sum
}

/// The functions in which any of the addresses lie, sorted.
pub fn functions_at(survey: &Survey, addresses: impl Iterator<Item = Address>) -> Vec<RegionId> {
    let mut functions: Vec<RegionId> = addresses.filter_map(|address| survey.function_at(address)).collect();
    functions.sort();
    functions.dedup();
    functions
}

pub struct Counts {
    pub blocks: Vec<u64>,
    /// For each block, the edge to the next block and the taken branch.
    pub edges: Vec<[u64; 2]>,
    /// For each block, how often it was reached otherwise than by a direct branch.
    pub arrivals: Vec<u64>,
    pub first_run: Option<u64>,
}

impl Counts {
    pub fn new(function: &Function, profile: Option<&Profile>) -> Self {
        let blocks = function.blocks.len();
        let mut counts =
            Self { blocks: vec![0; blocks], edges: vec![[0; 2]; blocks], arrivals: vec![0; blocks], first_run: None };
        if let Some(profile) = profile {
            counts.attach(function, profile);
            counts.add_up(function);
        }
        counts
    }

    fn attach(&mut self, function: &Function, profile: &Profile) {
        for part in &function.parts {
            for arrival in within(&profile.arrivals, part.clone(), |arrival| arrival.at) {
                if let Some(block) = function.block_starting_at(arrival.at) {
                    self.arrivals[block as usize] = arrival.count;
                    self.first_run = self.first_run.or(arrival.first_run);
                }
            }
            for edge in within(&profile.edges, part.clone(), |edge| edge.from) {
                let Some(block) = function.block_containing(edge.from) else { continue };
                let sides = self.edges[block as usize].iter_mut().zip(function.block(block).exit.destinations());
                if let Some((count, _)) =
                    sides.into_iter().find(|(count, to)| **count == 0 && function.address_of(*to) == edge.to)
                {
                    *count = edge.count;
                }
            }
        }
    }

    /// Derives the blocks' counts, and those of the edges that are their block's only one.
    fn add_up(&mut self, function: &Function) {
        let only_successor = |block: usize| match function.blocks[block].exit {
            Exit::Next(Destination::Block(next)) if !function.blocks[block].stops => Some(next as usize),
            _ => None,
        };
        self.blocks.clone_from(&self.arrivals);
        let mut unknown_edges_in = vec![0u32; self.blocks.len()];
        for (id, block) in function.blocks.iter().enumerate() {
            match only_successor(id) {
                Some(next) => unknown_edges_in[next] += 1,
                None => {
                    let edges = block
                        .exit
                        .destinations()
                        .zip(self.edges[id])
                        .filter_map(|(to, count)| Some((to.block()?, count)));
                    edges.for_each(|(to, count)| {
                        self.blocks[to as usize] = self.blocks[to as usize].saturating_add(count)
                    });
                }
            }
        }
        let mut ready: Vec<usize> = (0..self.blocks.len()).filter(|&block| unknown_edges_in[block] == 0).collect();
        let mut done = vec![false; self.blocks.len()];
        let mut search = 0..self.blocks.len();
        // When nothing is ready, what is left are endless loops. They count as run once for each entry.
        while let Some(block) = ready.pop().or_else(|| search.find(|&block| !done[block] && self.blocks[block] > 0)) {
            if std::mem::replace(&mut done[block], true) {
                continue;
            }
            self.blocks[block] =
                self.blocks[block].max(self.edges[block][0] + self.edges[block][1]).min(hotcold_profile::COUNT_CAP);
            if matches!(function.blocks[block].exit, Exit::Next(_)) && !function.blocks[block].stops {
                self.edges[block][0] = self.blocks[block];
            }
            if let Some(next) = only_successor(block).filter(|&next| !done[next]) {
                self.blocks[next] = self.blocks[next].saturating_add(self.blocks[block]);
                unknown_edges_in[next] -= 1;
                ready.extend((unknown_edges_in[next] == 0 || search.start > 0).then_some(next));
            }
        }
    }

    pub fn entries(&self, function: &Function) -> u64 {
        self.arrivals[function.entry as usize]
    }

    pub fn ran(&self) -> bool {
        self.blocks.iter().any(|&count| count > 0)
    }

    pub fn instructions(&self, function: &Function) -> u128 {
        function
            .blocks
            .iter()
            .zip(&self.blocks)
            .map(|(block, &count)| u128::from(count) * u128::from(block.instructions))
            .sum()
    }
}
