//! Finds the function of the new build that stands for one of the old.

use crate::code::stretches;
use hotcold_binary::Binary;
use hotcold_binary::analysis::{RegionId, inspect};
use hotcold_binary::elf::is_function;
use hotcold_ids::{AddressRange, InputAddr};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::hash::Hash;
use xxhash_rust::xxh3::xxh3_64;

/// A stretch of code that more functions hold says little about any.
const MOST_HOLDERS: usize = 16;
/// Similar functions share so many stretches, and so much in a hundred of all that they hold.
const LEAST_SHARED: usize = 3;
const LEAST_SHARED_PERCENT: usize = 15;

/// Pairs of an old function and a new one. Each function is in one pair at most.
#[derive(Default)]
pub struct Pairs {
    pub new_of: FxHashMap<RegionId, RegionId>,
    pub old_of: FxHashMap<RegionId, RegionId>,
}

impl Pairs {
    fn add(&mut self, old: RegionId, new: RegionId) -> bool {
        let is_free = !self.new_of.contains_key(&old) && !self.old_of.contains_key(&new);
        if is_free {
            self.new_of.insert(old, new);
            self.old_of.insert(new, old);
        }
        is_free
    }

    /// Pairs the functions that are alone with their key on both sides. With `in_order`, also
    /// those whose key is equally common on both.
    fn add_by<K: Hash + Eq + Ord>(&mut self, old: &[(RegionId, K)], new: &[(RegionId, K)], in_order: bool) {
        let mut groups = FxHashMap::<&K, [Vec<RegionId>; 2]>::default();
        for (id, key) in old.iter().filter(|(id, _)| !self.new_of.contains_key(id)) {
            groups.entry(key).or_default()[0].push(*id);
        }
        for (id, key) in new.iter().filter(|(id, _)| !self.old_of.contains_key(id)) {
            groups.get_mut(key).into_iter().for_each(|group| group[1].push(*id));
        }
        let mut found: Vec<_> = (groups.into_values())
            .filter(|[old, new]| old.len() == new.len() && (in_order || old.len() == 1))
            .flat_map(|[mut old, mut new]| {
                old.sort_unstable();
                new.sort_unstable();
                old.into_iter().zip(new)
            })
            .collect();
        found.sort_unstable();
        found.into_iter().for_each(|(old, new)| _ = self.add(old, new));
    }
}

/// `wanted` are the old functions that ran. The search ends when they are all found.
pub fn pair(old: &Binary, new: &Binary, wanted: &[RegionId]) -> Pairs {
    let mut pairs = Pairs::default();
    let is_done = |pairs: &Pairs| wanted.iter().all(|id| pairs.new_of.contains_key(id));
    let symbols = rayon::join(|| symbols(old), || symbols(new));
    pairs.add_by(&symbols.0, &symbols.1, false);
    if is_done(&pairs) {
        return pairs;
    }

    let stems = (stems(&symbols.0, &pairs.new_of), stems(&symbols.1, &pairs.old_of));
    let contents = (contents(old, &pairs.new_of), contents(new, &pairs.old_of));
    // Namesakes, such as the instances of one generic function, are told apart by their code.
    let both = |stems: &[(RegionId, u64)], contents: &[(RegionId, [u64; 3])], level: usize| -> Vec<_> {
        let content = |id| contents.binary_search_by_key(id, |pair| pair.0).map_or(0, |index| contents[index].1[level]);
        stems.iter().map(|(id, stem)| (*id, (*stem, content(id)))).collect()
    };
    for level in 0..2 {
        pairs.add_by(&both(&stems.0, &contents.0, level), &both(&stems.1, &contents.1, level), true);
    }
    pairs.add_by(&stems.0, &stems.1, false);
    for level in 0..2 {
        let at_level = |contents: &[(RegionId, [u64; 3])]| -> Vec<_> {
            contents.iter().map(|(id, hashes)| (*id, hashes[level])).collect()
        };
        pairs.add_by(&at_level(&contents.0), &at_level(&contents.1), false);
    }
    pair_similar(old, new, wanted, &mut pairs);
    pair_callees(old, new, wanted, &mut pairs);
    pairs.add_by(&stems.0, &stems.1, true);
    pair_neighbours(old, new, &mut pairs);
    pairs
}

fn symbols<'a>(binary: &Binary<'a>) -> Vec<(RegionId, &'a [u8])> {
    let table = binary.elf.name_table();
    let functions = table.defined().filter(|(_, symbol, _)| is_function(symbol));
    let named = functions.filter_map(|(_, symbol, address)| {
        let region = binary.regions.starting_at(address).filter(|&region| binary.owner(region) == region)?;
        Some((region, table.name(symbol)))
    });
    named.collect()
}

/// Hashes of the names without what compilers add: Rust's hashes, and suffixes such as `.isra.0`.
fn stems(symbols: &[(RegionId, &[u8])], paired: &FxHashMap<RegionId, RegionId>) -> Vec<(RegionId, u64)> {
    let stem = |name: &[u8]| match rustc_demangle::try_demangle(&String::from_utf8_lossy(name)) {
        Ok(readable) if name.starts_with(b"_") => xxh3_64(format!("{readable:#}").as_bytes()),
        _ => xxh3_64(name.split(|&byte| byte == b'.').next().unwrap_or(name)),
    };
    let left = symbols.par_iter().filter(|(id, _)| !paired.contains_key(id));
    let mut stems: Vec<_> = left.map(|&(id, name)| (id, stem(name))).collect();
    stems.sort_unstable();
    stems.dedup();
    stems
}

fn contents(binary: &Binary, paired: &FxHashMap<RegionId, RegionId>) -> Vec<(RegionId, [u64; 3])> {
    let left: Vec<_> = binary.functions().filter(|id| !paired.contains_key(id)).collect();
    let content = |id| {
        let range = binary.regions.range(id);
        (id, binary.arch().signature(binary.elf.bytes(range.clone()), range.start, |target| import(binary, target)))
    };
    left.into_par_iter().map(content).collect()
}

/// A hash of the name that a call reaches in another file.
pub fn import(binary: &Binary, target: InputAddr) -> u64 {
    xxh3_64(binary.import_name(target))
}

/// Pairs functions that were edited by the code that they still share, the most similar first.
fn pair_similar(old: &Binary, new: &Binary, wanted: &[RegionId], pairs: &mut Pairs) {
    let stretches_of = |binary: &Binary, id| stretches(binary, binary.regions.range(id));
    let free: Vec<_> = new.functions().filter(|id| !pairs.old_of.contains_key(id)).collect();
    let held: Vec<_> = free.par_iter().map(|&id| stretches_of(new, id)).collect();
    let mut holders = FxHashMap::<u64, Vec<usize>>::default();
    for (index, hashes) in held.iter().enumerate() {
        hashes.iter().for_each(|&hash| holders.entry(hash).or_default().push(index));
    }
    let candidates = wanted.par_iter().filter(|id| !pairs.new_of.contains_key(id)).flat_map_iter(|&id| {
        let own = stretches_of(old, id);
        let lists = own.iter().filter_map(|hash| holders.get(hash)).filter(|list| list.len() <= MOST_HOLDERS);
        let mut others: Vec<usize> = lists.flatten().copied().collect();
        others.sort_unstable();
        let scored = others.chunk_by(|a, b| a == b).filter(|votes| votes.len() >= LEAST_SHARED).map(|votes| {
            let percent = 100 * votes.len() / own.len().max(held[votes[0]].len());
            (Reverse(percent), id, free[votes[0]])
        });
        scored.filter(|candidate| candidate.0.0 >= LEAST_SHARED_PERCENT).collect::<Vec<_>>()
    });
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_unstable();
    candidates.into_iter().for_each(|(_, old, new)| _ = pairs.add(old, new));
}

/// Where two paired functions each call one function that has no partner, those are partners.
/// So are several, if they are equally many and of about the same sizes.
fn pair_callees(old: &Binary, new: &Binary, wanted: &[RegionId], pairs: &mut Pairs) {
    let lone_callees = |binary: &Binary, id, paired: &FxHashMap<RegionId, RegionId>| -> Vec<_> {
        let callees = inspect::operands(binary, id).callees.into_iter().filter_map(|target| binary.callee(target));
        callees.filter(|&callee| binary.owner(callee) == callee && !paired.contains_key(&callee)).collect()
    };
    let mut pending: Vec<_> = wanted.iter().copied().filter(|id| pairs.new_of.contains_key(id)).collect();
    let wanted: FxHashSet<_> = wanted.iter().collect();
    while let Some(caller) = pending.pop() {
        let before = lone_callees(old, caller, &pairs.new_of);
        if !before.iter().any(|callee| wanted.contains(callee)) {
            continue;
        }
        let after = lone_callees(new, pairs.new_of[&caller], &pairs.old_of);
        for (&callee, &partner) in before.iter().zip(&after).filter(|_| before.len() == after.len()) {
            if are_alike(old, callee, new, partner) && pairs.add(callee, partner) && wanted.contains(&callee) {
                pending.push(callee);
            }
        }
    }
}

/// Linkers keep the order of functions, so what follows two partners is likely a pair too.
fn pair_neighbours(old: &Binary, new: &Binary, pairs: &mut Pairs) {
    let orders: [Vec<RegionId>; 2] = [old.functions().collect(), new.functions().collect()];
    let forwards = orders[0].windows(2).map(|two| (two[0], two[1], 1));
    for (known, next, step) in forwards.chain(orders[0].windows(2).rev().map(|two| (two[1], two[0], -1))) {
        let place = pairs.new_of.get(&known).and_then(|partner| orders[1].binary_search(partner).ok());
        if let Some(&partner) = place.and_then(|place| orders[1].get(place.checked_add_signed(step)?))
            && are_alike(old, next, new, partner)
        {
            pairs.add(next, partner);
        }
    }
}

fn are_alike(old: &Binary, before: RegionId, new: &Binary, after: RegionId) -> bool {
    let sizes = (old.regions.range(before).size(), new.regions.range(after).size());
    sizes.0.min(sizes.1) * 4 >= sizes.0.max(sizes.1) * 3
}
