//! Pairs the blocks of two builds of a function: first those whose code is unique, then their neighbours.

use crate::exact::per_block;
use hotcold_binary::Binary;
use hotcold_binary::cfg::{BlockId, Destination, Exit, Function, TableId};
use hotcold_ids::{InputAddr, Table};
use hotcold_isa::Signature;
use rustc_hash::FxHashMap;

/// A block needs so many instructions for its looser hashes to mean something alone.
const TELLING_INSTRUCTIONS: u32 = 3;

/// One build of a function.
pub struct Version<'f> {
    pub function: &'f Function<'f>,
    signatures: Table<BlockId, Signature>,
    predecessors: Table<BlockId, Vec<BlockId>>,
}

impl<'f> Version<'f> {
    /// `callee` gives what a call's target has in common with its partner.
    pub fn new(binary: &Binary, function: &'f Function<'f>, callee: impl Fn(InputAddr) -> u64) -> Self {
        let mut predecessors = per_block(function, Vec::new());
        let mut signatures = Table::with_capacity(function.blocks.len());
        for (id, block) in function.blocks.iter_enumerated() {
            block.exit.destinations().filter_map(Destination::block).for_each(|to| predecessors[to].push(id));
            // A compiler inverts a branch, or adds a jump, whenever it lays the blocks out anew.
            let exit = match block.exit {
                Exit::Branch { condition, .. } => 4 + condition.test as u64,
                Exit::Next(_) => 0,
                Exit::Return => 1,
                Exit::Table(_) | Exit::Elsewhere => 2,
                Exit::ShortBranch { .. } => 3,
            };
            let hashes = binary.arch().signature(binary.elf.bytes(block.body.clone()), block.body.start, &callee);
            signatures.push(hashes.map(|hash| hash ^ exit));
        }
        Self { function, signatures, predecessors }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let exit = |version: &Self, id| {
            let exit = version.function.block(id).exit;
            let condition = if let Exit::Branch { condition, .. } = exit { Some(condition) } else { None };
            (condition, [0, 1].map(|side| exit.destinations().nth(side).map(Destination::block)))
        };
        self.signatures.iter().map(|hashes| hashes[1]).eq(other.signatures.iter().map(|hashes| hashes[1]))
            && self.function.blocks.keys().all(|id| exit(self, id) == exit(other, id))
    }

    /// Where a side of a block leads, past blocks that only jump.
    fn successor(&self, block: BlockId, side: usize) -> Option<BlockId> {
        self.function.past_jumps(self.function.block(block).exit.destinations().nth(side)?).last()?.block()
    }
}

pub struct Pairing<'p> {
    pub old: &'p Version<'p>,
    pub new: &'p Version<'p>,
    pub new_of: Table<BlockId, Option<BlockId>>,
    old_of: Table<BlockId, Option<BlockId>>,
    /// Both have the same blocks and edges, and differ in registers and addresses at most.
    pub is_unchanged: bool,
    /// Pairs whose neighbours have not been looked at.
    pending: Vec<(BlockId, BlockId)>,
    tables_seen: Table<TableId, bool>,
}

impl<'p> Pairing<'p> {
    pub fn new(old: &'p Version<'p>, new: &'p Version<'p>) -> Self {
        let mut pairing = Self {
            old,
            new,
            new_of: per_block(old.function, None),
            old_of: per_block(new.function, None),
            is_unchanged: old.is_same_as(new),
            pending: Vec::new(),
            tables_seen: Table::new(),
        };
        if pairing.is_unchanged {
            old.function.blocks.keys().for_each(|id| pairing.add(id, id));
            return pairing;
        }
        pairing.add(old.function.entry, new.function.entry);
        pairing.add_unique(0);
        for level in 0..3 {
            pairing.spread(|old, new| old[level] == new[level]);
            pairing.add_unique(level);
            pairing.spread(|old, new| old[level] == new[level]);
        }
        // A block that was edited is known by its place alone.
        pairing.spread(|_, _| true);
        pairing
    }

    pub fn pairs(&self) -> impl Iterator<Item = (BlockId, BlockId)> {
        self.new_of.iter_enumerated().filter_map(|(old, new)| Some((old, (*new)?)))
    }

    /// Whether two partners hold the same code, but for registers and constants.
    pub fn are_alike(&self, old: BlockId, new: BlockId) -> bool {
        self.old.signatures[old][2] == self.new.signatures[new][2]
    }

    /// For two blocks that test the same, whether the old one branches where the new one goes on.
    pub fn is_inverted(&self, old: BlockId, new: BlockId) -> Option<bool> {
        let (Exit::Branch { condition: before, .. }, Exit::Branch { condition: after, .. }) =
            (self.old.function.block(old).exit, self.new.function.block(new).exit)
        else {
            return None;
        };
        (before == after || before == after.inverse()).then_some(before != after)
    }

    fn add(&mut self, old: BlockId, new: BlockId) {
        if self.new_of[old].is_none() && self.old_of[new].is_none() {
            (self.new_of[old], self.old_of[new]) = (Some(new), Some(old));
            self.pending.push((old, new));
        }
    }

    /// Of two lists of blocks, the free ones whose hash no other free one in their list has.
    fn unique_among(
        &self,
        lists: [&mut dyn Iterator<Item = BlockId>; 2],
        level: usize,
    ) -> impl Iterator<Item = (BlockId, BlockId)> + use<> {
        let mut found = FxHashMap::<u64, [(u32, BlockId); 2]>::default();
        for (side, list) in lists.into_iter().enumerate() {
            let (version, partners) = [(self.old, &self.new_of), (self.new, &self.old_of)][side];
            for id in list.filter(|&id| partners[id].is_none()) {
                let seen = &mut found.entry(version.signatures[id][level]).or_default()[side];
                *seen = (seen.0 + 1, id);
            }
        }
        found.into_values().filter(|[old, new]| old.0 == 1 && new.0 == 1).map(|[old, new]| (old.1, new.1))
    }

    fn add_unique(&mut self, level: usize) {
        let least = if level == 0 { TELLING_INSTRUCTIONS - 1 } else { TELLING_INSTRUCTIONS };
        let (old, new) = (self.old.function, self.new.function);
        for (before, after) in self.unique_among([&mut old.blocks.keys(), &mut new.blocks.keys()], level) {
            if old.block(before).instructions >= least {
                self.add(before, after);
            }
        }
    }

    /// Pairs the neighbours of all pairs, and theirs, as far as their code `fits`.
    fn spread(&mut self, fits: impl Fn(Signature, Signature) -> bool) {
        self.pending = self.pairs().collect();
        self.tables_seen = vec![false; self.old.function.tables.len()].into();
        let mut next = 0;
        while let Some(&(old, new)) = self.pending.get(next) {
            next += 1;
            for (before, after) in self.neighbours(old, new) {
                if fits(self.old.signatures[before], self.new.signatures[after]) {
                    self.add(before, after);
                }
            }
        }
    }

    fn neighbours(&mut self, old: BlockId, new: BlockId) -> Vec<(BlockId, BlockId)> {
        let (before, after) = (self.old, self.new);
        let side = |side: usize, other: usize| before.successor(old, side).zip(after.successor(new, other));
        let mut found = Vec::new();
        match (before.function.block(old).exit, after.function.block(new).exit, self.is_inverted(old, new)) {
            (.., Some(inverted)) => found.extend((0..2).filter_map(|one| side(one, one ^ usize::from(inverted)))),
            (Exit::Next(_), Exit::Next(_), _) => found.extend(side(0, 0)),
            (Exit::Table(first), Exit::Table(second), _) if !std::mem::replace(&mut self.tables_seen[first], true) => {
                let tables = (&before.function.tables[first], &after.function.tables[second]);
                let cases = tables.0.targets.iter().zip(&tables.1.targets);
                // With another number of cases, they may have been numbered anew.
                let cases = cases.filter(|_| tables.0.targets.len() == tables.1.targets.len());
                found.extend(cases.filter_map(|(old, new)| old.block().zip(new.block())));
                let lists = (&tables.0.blocks, &tables.1.blocks);
                found.extend(self.unique_among([&mut lists.0.iter().copied(), &mut lists.1.iter().copied()], 1));
            }
            _ => {}
        }
        let lists = (&before.predecessors[old], &after.predecessors[new]);
        for level in 0..3 {
            found.extend(self.unique_among([&mut lists.0.iter().copied(), &mut lists.1.iter().copied()], level));
        }
        found
    }
}
