//! Greedy chain merging: every item starts as a chain, and the merge that gains most comes next.

use super::{Item, Link};
use crate::Node;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::mem::take;

/// What an order is rewarded for.
pub(super) trait Model {
    /// Chains stop growing here, which keeps the time linear in the number of items.
    const LONGEST_CHAIN: usize;
    /// A chain up to this length may be cut in two to take another in.
    const LONGEST_CUT: usize;
    const KEEP_FIRST: bool;

    /// The worth of a link whose target lies `distance` bytes after the place that it leaves.
    fn score(&self, link: &Link, distance: i64) -> f64;
    /// What joining two chains is worth apart from the links between them.
    fn bonus(&self, _: Totals, _: Totals) -> f64 {
        0.0
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub size: u64,
    pub weight: u64,
}

impl Totals {
    pub fn density(self) -> f64 {
        self.weight as f64 / self.size.max(1) as f64
    }

    pub fn plus(self, other: Self) -> Self {
        Self { size: self.size + other.size, weight: self.weight.saturating_add(other.weight) }
    }
}

#[derive(Default)]
struct Chain {
    nodes: Vec<Node>,
    totals: Totals,
    inner_links: Vec<u32>,
    inner_score: f64,
    /// For each neighbouring chain, the bundle of links in either direction.
    bundles: BTreeMap<u32, u32>,
    version: u32,
}

/// How the head and the tail of a cut chain are put together with a guest chain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    HeadGuestTail,
    GuestTailHead,
    TailHeadGuest,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merge {
    /// The bits of a positive float, which order as the float does.
    gain: u64,
    chains: Reverse<(u32, u32)>,
    versions: (u32, u32),
    cut: usize,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Place {
    chain: u32,
    index: u32,
    offset: u64,
}

struct Merger<'a, M> {
    model: &'a M,
    items: &'a [Item],
    links: &'a [Link],
    chains: Vec<Chain>,
    places: Vec<Place>,
    bundles: Vec<Vec<u32>>,
    queue: BinaryHeap<Merge>,
}

/// Merges chains while that gains, and then places them by falling density.
pub(super) fn order<M: Model>(model: &M, items: &[Item], links: &[Link]) -> Vec<Node> {
    let mut merger = Merger::new(model, items, links);
    for chain in 0..items.len() as u32 {
        merger.propose_around(chain, chain);
    }
    while let Some(merge) = merger.queue.pop() {
        let (host, guest) = merge.chains.0;
        if merge.versions == (merger.chain(host).version, merger.chain(guest).version) {
            let merged = merger.apply(merge);
            merger.propose_around(merged, 0);
        }
    }
    let mut chains: Vec<Chain> = merger.chains.into_iter().filter(|c| !c.nodes.is_empty()).collect();
    let movable = |chain: &Chain| !(M::KEEP_FIRST && chain.nodes[0] == 0);
    chains.sort_by(|a, b| movable(a).cmp(&movable(b)).then(b.totals.density().total_cmp(&a.totals.density())));
    chains.into_iter().flat_map(|chain| chain.nodes).collect()
}

impl<'a, M: Model> Merger<'a, M> {
    fn new(model: &'a M, items: &'a [Item], links: &'a [Link]) -> Self {
        let mut chains: Vec<Chain> = (0..)
            .zip(items)
            .map(|(node, item)| Chain {
                nodes: vec![node],
                totals: Totals { size: item.size.into(), weight: item.weight },
                ..Chain::default()
            })
            .collect();
        let mut bundles: Vec<Vec<u32>> = Vec::new();
        for (id, link) in (0..).zip(links).filter(|(_, link)| link.count > 0 && link.from != link.to) {
            let bundle = *chains[link.from as usize].bundles.entry(link.to).or_insert_with(|| {
                bundles.push(Vec::new());
                bundles.len() as u32 - 1
            });
            chains[link.to as usize].bundles.insert(link.from, bundle);
            bundles[bundle as usize].push(id);
        }
        let places = (0..items.len() as u32).map(|chain| Place { chain, index: 0, offset: 0 }).collect();
        Self { model, items, links, chains, places, bundles, queue: BinaryHeap::new() }
    }

    fn chain(&self, id: u32) -> &Chain {
        &self.chains[id as usize]
    }

    /// Queues the best merge of `chain` with each neighbour numbered `lowest` or higher.
    fn propose_around(&mut self, chain: u32, lowest: u32) {
        let mut queue = take(&mut self.queue);
        for (&other, &bundle) in self.chain(chain).bundles.range(lowest..) {
            if self.chain(chain).nodes.len() + self.chain(other).nodes.len() <= M::LONGEST_CHAIN {
                let bundle = &self.bundles[bundle as usize];
                queue.extend(self.best_merge(chain, other, bundle).max(self.best_merge(other, chain, bundle)));
            }
        }
        self.queue = queue;
    }

    fn best_merge(&self, host_id: u32, guest_id: u32, bundle: &[u32]) -> Option<Merge> {
        let (host, guest) = (self.chain(host_id), self.chain(guest_id));
        if M::KEEP_FIRST && guest.nodes[0] == 0 {
            return None;
        }
        let pinned = M::KEEP_FIRST && host.nodes[0] == 0;
        let mut best = (
            self.gain(host_id, guest, bundle, host.nodes.len(), Shape::HeadGuestTail),
            host.nodes.len(),
            Shape::HeadGuestTail,
        );
        if host.nodes.len() <= M::LONGEST_CUT {
            // A cut pays only where it lets a link fall into the guest or out of it.
            for link in bundle.iter().map(|&id| &self.links[id as usize]) {
                let (cut, rotated) = if link.to == guest.nodes[0] {
                    (self.places[link.from as usize].index as usize + 1, Shape::TailHeadGuest)
                } else if Some(&link.from) == guest.nodes.last() {
                    (self.places[link.to as usize].index as usize, Shape::GuestTailHead)
                } else {
                    continue;
                };
                if cut == 0 || cut == host.nodes.len() {
                    continue;
                }
                for shape in [Shape::HeadGuestTail, rotated].into_iter().take(if pinned { 1 } else { 2 }) {
                    let gain = self.gain(host_id, guest, bundle, cut, shape);
                    if gain > best.0 {
                        best = (gain, cut, shape);
                    }
                }
            }
        }
        let gain = best.0 + self.model.bonus(host.totals, guest.totals);
        (gain > 1e-9).then_some(Merge {
            gain: gain.to_bits(),
            chains: Reverse((host_id, guest_id)),
            versions: (host.version, guest.version),
            cut: best.1,
            shape: best.2,
        })
    }

    fn gain(&self, host_id: u32, guest: &Chain, bundle: &[u32], cut: usize, shape: Shape) -> f64 {
        let host = self.chain(host_id);
        let (host_size, guest_size) = (host.totals.size as i64, guest.totals.size as i64);
        let head = host.nodes.get(cut).map_or(host_size, |&node| self.places[node as usize].offset as i64);
        let (head_shift, tail_shift, guest_shift) = match shape {
            Shape::HeadGuestTail => (0, guest_size, head),
            Shape::GuestTailHead => (guest_size + host_size - head, guest_size - head, 0),
            Shape::TailHeadGuest => (host_size - head, -head, host_size),
        };
        let address = |node: Node| {
            let place = self.places[node as usize];
            place.offset as i64
                + match (place.chain == host_id, (place.index as usize) < cut) {
                    (false, _) => guest_shift,
                    (true, true) => head_shift,
                    (true, false) => tail_shift,
                }
        };
        let between = self.score(bundle, address);
        if cut == host.nodes.len() {
            between
        } else {
            between + self.score(&host.inner_links, address) - host.inner_score
        }
    }

    fn score(&self, links: &[u32], address: impl Fn(Node) -> i64) -> f64 {
        let links = links.iter().map(|&id| &self.links[id as usize]);
        links.map(|link| self.model.score(link, address(link.to) - address(link.from) - i64::from(link.offset))).sum()
    }

    /// Carries a merge out, and returns the chain that holds the result.
    fn apply(&mut self, merge: Merge) -> u32 {
        let (host, guest) = merge.chains.0;
        let (head, tail) = self.chain(host).nodes.split_at(merge.cut);
        let visitor = &self.chain(guest).nodes[..];
        let nodes = match merge.shape {
            Shape::HeadGuestTail => [head, visitor, tail],
            Shape::GuestTailHead => [visitor, tail, head],
            Shape::TailHeadGuest => [tail, head, visitor],
        }
        .concat();
        let host_survives = self.chain(host).bundles.len() >= self.chain(guest).bundles.len();
        let (kept_id, gone_id) = if host_survives { (host, guest) } else { (guest, host) };
        let gone = take(&mut self.chains[gone_id as usize]);
        self.chains[gone_id as usize].version = gone.version + 1;
        let mut kept = take(&mut self.chains[kept_id as usize]);

        let mut offset = 0;
        for (index, &node) in (0..).zip(&nodes) {
            self.places[node as usize] = Place { chain: kept_id, index, offset };
            offset += u64::from(self.items[node as usize].size);
        }
        kept.nodes = nodes;
        kept.totals = kept.totals.plus(gone.totals);
        kept.version += 1;
        kept.bundles.remove(&gone_id);
        kept.inner_links.extend(gone.inner_links);
        for (other, bundle) in gone.bundles {
            if other == kept_id {
                kept.inner_links.append(&mut self.bundles[bundle as usize]);
                continue;
            }
            let joint = *kept.bundles.entry(other).or_insert(bundle);
            let moved = take(&mut self.bundles[bundle as usize]);
            self.bundles[joint as usize].extend(moved);
            let neighbour = &mut self.chains[other as usize].bundles;
            neighbour.remove(&gone_id);
            neighbour.insert(kept_id, joint);
        }
        if kept.nodes.len() <= M::LONGEST_CUT {
            kept.inner_score = self.score(&kept.inner_links, |node| self.places[node as usize].offset as i64);
        }
        self.chains[kept_id as usize] = kept;
        kept_id
    }
}
