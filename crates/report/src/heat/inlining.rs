//! Finds the calls that an output no longer makes, as their callees were inlined.
//!
//! The origins alone would miss a callee that only returns or jumps on, since it leaves no bytes.
//! So each call of the input is looked for in the copy, and one that is missing was inlined.

use super::copies::{Copy, Replacement};
use super::functions::{Functions, add, ratio};
use hotcold_binary::cfg::{BlockId, Destination, Role};
use hotcold_counts::CountedFunction;
use hotcold_ids::{InputAddr, within};
use rustc_hash::FxHashMap;

/// Callees that jump to one another in a circle are not followed for ever.
const DEEPEST: u32 = 8;

/// What was inlined in the place of one call.
pub struct Site {
    /// The entry of the function that holds the call.
    pub caller: InputAddr,
    /// Entries, each with the count of its calls from here.
    pub callees: Vec<(InputAddr, u64)>,
    /// The indirect jumps with which these end.
    indirect_jumps: Vec<InputAddr>,
}

pub struct Inlining {
    pub sites: FxHashMap<InputAddr, Site>,
    /// For each callee, how many of its calls were inlined.
    totals: FxHashMap<InputAddr, u64>,
}

impl Inlining {
    pub fn new(sites: Vec<(InputAddr, Site)>) -> Self {
        let mut totals = FxHashMap::default();
        sites.iter().flat_map(|(_, site)| &site.callees).for_each(|&call| add(&mut totals, call));
        Self { sites: sites.into_iter().collect(), totals }
    }

    /// The share of a callee's calls that were inlined at one site.
    pub fn share_at(&self, site: InputAddr, callee: &CountedFunction) -> f64 {
        let calls = self.sites.get(&site).into_iter().flat_map(|site| &site.callees);
        let count = calls.filter(|call| call.0 == callee.function.address()).map(|call| call.1).sum();
        ratio(count, callee.counts.entries(&callee.function))
    }

    fn share(&self, callee: &CountedFunction) -> f64 {
        let total = self.totals.get(&callee.function.address());
        total.map_or(0.0, |&count| ratio(count, callee.counts.entries(&callee.function)))
    }

    /// The share of a block's runs that no caller has taken over.
    pub fn share_left(&self, hot: &CountedFunction, block: BlockId) -> f64 {
        if hot.inlinable.as_ref().is_some_and(|part| part.contains(block)) { 1.0 - self.share(hot) } else { 1.0 }
    }

    /// How often a block is reached from outside its function. Callers that inlined a part call the rest.
    pub fn arrivals(&self, hot: &CountedFunction, id: BlockId) -> u64 {
        let CountedFunction { function, counts, inlinable } = hot;
        let part = inlinable.iter().filter(|part| !part.contains(id)).flat_map(|part| &part.blocks);
        let edges = part.flat_map(|&from| function.block(from).exit.destinations().zip(counts.edges[from]));
        let from_part: u64 = edges.filter(|(to, _)| to.block() == Some(id)).map(|(_, count)| count).sum();
        (counts.arrivals[id] as f64 * self.share_left(hot, id) + from_part as f64 * self.share(hot)).round() as u64
    }

    pub fn indirect_jumps_at(&self, site: InputAddr) -> impl Iterator<Item = InputAddr> {
        self.sites.get(&site).into_iter().flat_map(|site| site.indirect_jumps.iter().copied())
    }
}

/// The calls of one function that ran and were inlined, by their addresses.
pub fn sites_of(functions: &Functions, copy: &Copy) -> Vec<(InputAddr, Site)> {
    let (CountedFunction { function, counts, .. }, nothing) = (copy.hot, Replacement::default());
    let mut sites = Vec::new();
    for (block, &count) in function.blocks.iter().zip(&counts.blocks).filter(|(_, count)| **count > 0) {
        for call in function.sites_in(block.body.clone()) {
            let replacement = copy.replacements.get(&call.at).unwrap_or(&nothing);
            let found = Site { caller: function.address(), callees: Vec::new(), indirect_jumps: Vec::new() };
            let mut search = Search { functions, replacement, found };
            match call.role {
                Role::Call(callee) => search.direct(callee, count, 0),
                Role::Indirect(indirect) if !indirect.is_jump => search.indirect(call.at, 1.0, 0),
                _ => {}
            }
            sites.extend((!search.found.callees.is_empty()).then_some((call.at, search.found)));
        }
    }
    sites
}

struct Search<'s, 'a> {
    functions: &'s Functions<'s, 'a>,
    replacement: &'s Replacement,
    found: Site,
}

impl Search<'_, '_> {
    fn indirect(&mut self, at: InputAddr, share: f64, depth: u32) {
        for call in within(&self.functions.profile.indirect, at.byte(), |call| call.from) {
            if self.replacement.compared.contains(&call.to) {
                self.direct(call.to, (call.count as f64 * share).round() as u64, depth);
            }
        }
    }

    fn direct(&mut self, target: InputAddr, count: u64, depth: u32) {
        let binary = self.functions.binary;
        let behind_slot = binary.plt_slot(target).and_then(|slot| binary.own_definition(slot));
        let entry = behind_slot.filter(|entry| self.replacement.compared.contains(entry)).unwrap_or(target);
        let callee = self.functions.at(entry).filter(|callee| callee.function.address() == entry);
        let is_inlined = depth < DEEPEST && !self.replacement.called.contains(&entry);
        let Some(CountedFunction { function, counts, inlinable }) = callee.filter(|_| is_inlined) else { return };
        self.found.callees.push((entry, count));
        let share = ratio(count, counts.entries(function));
        for &id in inlinable.iter().flat_map(|part| &part.blocks) {
            let block = function.block(id);
            for (to, count) in block.exit.destinations().zip(counts.edges[id]) {
                if let (Destination::Outside(next), 1..) = (to, count) {
                    self.direct(next, (count as f64 * share).round() as u64, depth + 1);
                }
            }
            for jump in
                function.sites_in(block.body.clone()).iter().filter(|site| matches!(site.role, Role::Indirect(_)))
            {
                self.found.indirect_jumps.push(jump.at);
                self.indirect(jump.at, share, depth + 1);
            }
        }
    }
}
