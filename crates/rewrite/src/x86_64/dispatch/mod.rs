//! Resolves indirect jumps: finds each one's table by following addresses through the registers,
//! along the edges that the tables found so far add. Nothing is known at an entrance.

mod shape;

pub use shape::{Matcher, Shape};

use super::inspect::starts_instruction;
use super::listing::Listing;
use super::values::{Effect, Values};
use super::{Flow, Operand};
use crate::Address;
use crate::elf::relocations::Source;
use crate::elf::to_address;
use crate::function::{TableForm, Usage};
use crate::survey::Survey;
use crate::unwind::Unwind;
use iced_x86::Mnemonic;
use rustc_hash::{FxHashMap, FxHashSet};
use shape::Bound;
use std::collections::BTreeSet;

const ENTRY_LIMIT: u64 = 1 << 20;

pub struct FoundTable {
    pub address: Address,
    pub form: TableForm,
    pub targets: Vec<Address>,
    /// The targets in this function, each once.
    pub lines: Vec<usize>,
    values: Option<Values>,
}

#[derive(Clone, Copy)]
pub struct Resolution {
    pub shape: Shape,
    pub table: usize,
    pub base_value: Address,
    pub checked: bool,
}

pub struct Jump {
    pub line: usize,
    pub resolution: Option<Resolution>,
    /// Its target comes from arithmetic, so it may be an address that nothing mentions.
    pub computed: bool,
    shape: Option<Shape>,
    at_load: Option<Values>,
    at_anchor: Option<Values>,
}

#[derive(Default)]
pub struct Jumps {
    pub all: Vec<Jump>,
    pub tables: Vec<FoundTable>,
    /// Where the unresolved jumps may land in this function.
    pub loose: Vec<usize>,
}

impl Jumps {
    pub fn at(&self, line: usize) -> Option<&Jump> {
        self.all.binary_search_by_key(&line, |jump| jump.line).ok().map(|index| &self.all[index])
    }

    pub fn unresolved(&self) -> impl Iterator<Item = &Jump> {
        self.all.iter().filter(|jump| jump.resolution.is_none())
    }
}

/// The lines whose address is known to be a value.
pub struct Labels {
    pub lines: Vec<usize>,
    /// The function takes one itself, and can so compute others.
    pub taken: bool,
}

struct Resolver<'r, 'a> {
    survey: &'r Survey<'a>,
    listing: &'r mut Listing,
    effects: &'r [Effect],
    unwind: &'r Unwind<'a>,
    labels: &'r Labels,
    jumps: Jumps,
    table_index: FxHashMap<(Address, TableForm, Option<Bound>), Option<usize>>,
    /// For the lines that load or add, the jump that they prepare.
    prepares: FxHashMap<usize, usize>,
    at_leader: FxHashMap<usize, Option<Values>>,
    reached: Vec<bool>,
    pending: BTreeSet<usize>,
    /// The table addresses that the function puts into registers.
    taken: BTreeSet<Address>,
}

/// The jumps at the lines in `left_alone` stay unresolved.
pub fn resolve<'a>(
    survey: &Survey<'a>,
    listing: &mut Listing,
    effects: &[Effect],
    unwind: &Unwind<'a>,
    labels: &Labels,
    left_alone: &FxHashSet<usize>,
) -> Jumps {
    listing.lines.iter_mut().for_each(|line| line.inherits_proof = false);
    let matcher = Matcher { listing, effects };
    let mut prepares = FxHashMap::default();
    let mut jumps = Jumps::default();
    let guessed = guess_targets(survey, listing);
    for line in (0..listing.lines.len()).filter(|&line| listing.lines[line].flow == Flow::IndirectJump) {
        let shape = matcher.shape(line).filter(|_| !left_alone.contains(&line));
        let steps = shape.iter().flat_map(|shape| [shape.load, shape.anchor.map_or(line, |anchor| anchor.0)]);
        prepares.extend(steps.chain([line]).map(|step| (step, jumps.all.len())));
        let computed = match Operand::of(&listing.instructions[line], 0) {
            Some(Operand::Register(target)) => {
                match matcher.writer(target, line).map(|writer| &listing.instructions[writer]) {
                    Some(writer)
                        if writer.op_count() == 2
                            && writer.op1_register().is_gpr()
                            && writer.mnemonic() == Mnemonic::Mov =>
                    {
                        !guessed.is_empty()
                    }
                    Some(writer) => !matches!(writer.mnemonic(), Mnemonic::Mov | Mnemonic::Pop),
                    None => !guessed.is_empty(),
                }
            }
            _ => false,
        };
        jumps.all.push(Jump { line, resolution: None, computed, shape, at_load: None, at_anchor: None });
    }
    let reached = vec![false; listing.lines.len()];
    let (table_index, at_leader, pending) = Default::default();
    let resolver = Resolver {
        survey,
        listing,
        effects,
        unwind,
        labels,
        jumps,
        table_index,
        prepares,
        at_leader,
        reached,
        pending,
        taken: BTreeSet::new(),
    };
    resolver.run(&guessed)
}

/// The lines that tables of distances at the data addresses that the function takes would lead to.
fn guess_targets(survey: &Survey, listing: &Listing) -> Vec<usize> {
    let taken = listing.sites.iter().filter_map(|site| site.relative).filter(|held| held.usage == Usage::Taken);
    let tables: BTreeSet<Address> =
        taken.map(|held| held.target).filter(|&address| survey.elf.is_constant(address)).collect();
    let targets = tables.into_iter().flat_map(|table| {
        let distances =
            survey.elf.bytes_at(table).as_chunks().0.iter().take((survey.next_data_start(table) - table) as usize / 4);
        distances.map_while(move |&distance| listing.line_at(table.wrapping_add_signed(i32::from_le_bytes(distance))))
    });
    targets.collect()
}

impl Resolver<'_, '_> {
    fn run(mut self, guessed: &[usize]) -> Jumps {
        for line in 0..self.listing.lines.len() {
            if line == self.listing.entry || self.listing.lines[line].entrance {
                self.flow_to(line, &Values::UNKNOWN);
            }
        }
        let mut opened = 0;
        loop {
            while let Some(line) = self.pending.pop_first() {
                self.follow(line);
            }
            self.add_loose(guessed);
            if opened == self.jumps.loose.len() {
                break;
            }
            opened = self.jumps.loose.len();
            for line in self.jumps.loose.clone() {
                self.listing.mark_entrance(line);
                self.flow_to(line, &Values::UNKNOWN);
            }
        }
        self.settle_proofs();
        self.jumps
    }

    /// Adds the lines at which the unresolved jumps that were reached may land.
    fn add_loose(&mut self, guessed: &[usize]) {
        let (listing, unwind) = (&*self.listing, self.unwind);
        let frame = |line: usize| unwind.state_at(listing.lines[line].address).row.cfa;
        let reached = || self.jumps.unresolved().filter(|jump| self.reached[jump.line]);
        let mut frames: Vec<_> = reached().map(|jump| frame(jump.line)).collect();
        frames.dedup();
        // A jump keeps the stack, so a tail call does not land at a label within the frame.
        let mut found: Vec<usize> =
            self.labels.lines.iter().copied().filter(|&line| frames.contains(&frame(line))).collect();
        if reached().any(|jump| jump.computed || self.labels.taken) {
            let unexplained = (0..listing.lines.len()).filter(|&line| listing.follows_barrier(line));
            found.extend(unexplained.filter(|&line| !self.reached[line]));
            let explained: FxHashSet<usize> =
                self.jumps.tables.iter().flat_map(|table| table.lines.iter().copied()).collect();
            found.extend(guessed.iter().filter(|line| !explained.contains(line)));
        }
        self.jumps.loose.extend(found);
        self.jumps.loose.sort_unstable();
        self.jumps.loose.dedup();
    }

    /// Decides which indices need a check, and marks the lines across which the proofs reach.
    fn settle_proofs(&mut self) {
        for resolution in self.jumps.all.iter_mut().filter_map(|jump| jump.resolution.as_mut()) {
            let (table, shape) = (&self.jumps.tables[resolution.table], resolution.shape);
            // Tables found late may have put a label between a comparison and its load.
            let bound = Matcher { listing: self.listing, effects: self.effects }.bound(&shape);
            let proof = bound.filter(|bound| bound.0.values <= table.targets.len() as u64).and_then(|bound| bound.1);
            resolution.checked = proof.is_none();
            let proven = proof.unwrap_or(shape.load) + 1..=shape.jump;
            self.listing.lines[proven].iter_mut().for_each(|line| line.inherits_proof = true);
            self.taken.extend(shape.base.map(|_| resolution.base_value));
            self.taken.extend(table.form.anchor());
        }
        if !self.taken.is_empty() {
            // The values are final, so this pass only marks.
            self.at_leader.keys().copied().collect::<Vec<_>>().into_iter().for_each(|line| self.follow(line));
        }
    }

    fn flow_to(&mut self, line: usize, values: &Values) {
        if values.merge_into(self.at_leader.entry(line).or_default()) {
            self.pending.insert(line);
        }
    }

    fn follow(&mut self, mut line: usize) {
        let mut values = self.at_leader[&line].unwrap_or(Values::UNKNOWN);
        loop {
            self.reached[line] = true;
            let here = self.listing.lines[line];
            if !self.taken.is_empty() {
                self.listing.lines[line].inherits_proof |= values.known().any(|value| self.taken.contains(&value));
            } else if let Some(&jump) = self.prepares.get(&line) {
                self.observe(jump, line, &values);
            }
            let before = values;
            values.step(&self.listing.instructions[line], self.effects[line]);
            let pad = self
                .unwind
                .exceptions
                .as_ref()
                .and_then(|_| self.unwind.landing_pad(self.unwind.state_at(here.address)));
            if let Some(pad) = pad.and_then(|pad| self.listing.line_at(pad)) {
                [before, values].iter().for_each(|values| self.flow_to(pad, &values.after_unwinding()));
            }
            if let Some(target) = here.target {
                self.flow_to(target as usize, &values);
            }
            match self.listing.next(line).filter(|_| here.runs_on()) {
                Some(next) if self.listing.lines[next].leader => return self.flow_to(next, &values),
                Some(next) => line = next,
                None => return,
            }
        }
    }

    fn observe(&mut self, index: usize, line: usize, values: &Values) {
        let jump = &mut self.jumps.all[index];
        if jump.shape.is_some_and(|shape| shape.load == line) {
            values.merge_into(&mut jump.at_load);
        }
        if jump.shape.and_then(|shape| shape.anchor).is_some_and(|anchor| anchor.0 == line) {
            values.merge_into(&mut jump.at_anchor);
        }
        if jump.line != line {
            return;
        }
        let earlier = jump.resolution;
        let resolution = self.resolution(index);
        self.jumps.all[index].resolution = resolution;
        if let Some(table) = resolution.or(earlier).map(|resolution| resolution.table)
            && values.merge_into(&mut self.jumps.tables[table].values)
        {
            let merged = self.jumps.tables[table].values.unwrap_or(*values);
            self.jumps.tables[table].lines.clone().into_iter().for_each(|target| self.flow_to(target, &merged));
        }
        if resolution.is_none() {
            self.jumps.loose.extend(earlier.iter().flat_map(|earlier| &self.jumps.tables[earlier.table].lines));
        }
    }

    fn resolution(&mut self, index: usize) -> Option<Resolution> {
        let jump = &self.jumps.all[index];
        let shape = jump.shape?;
        let relocated = self.survey.elf.position_independent;
        let base_value = match shape.base {
            Some(base) => jump.at_load?.get(base)?,
            None if relocated => return None,
            None => 0,
        };
        let form = match shape.anchor {
            Some((_, register)) => TableForm::Distances { anchor: jump.at_anchor?.get(register)? },
            None if relocated => TableForm::Relocated { anchor: base_value },
            None => TableForm::Addresses,
        };
        let address = base_value.checked_add_signed(shape.displacement)?;
        let bound = Matcher { listing: self.listing, effects: self.effects }.bound(&shape).map(|bound| bound.0);
        if !self.table_index.contains_key(&(address, form, bound)) {
            let table = self.read_table(address, form, bound);
            self.table_index.insert((address, form, bound), table);
        }
        Some(Resolution { shape, table: self.table_index[&(address, form, bound)]?, base_value, checked: true })
    }

    fn entry(&self, place: Address, form: TableForm) -> Option<Address> {
        let elf = &self.survey.elf;
        let target = match form {
            _ if !elf.is_constant(place) => return None,
            TableForm::Distances { anchor } => anchor.checked_add_signed(i32::from_le_bytes(elf.read(place)?))?,
            TableForm::Addresses => to_address(u64::from_le_bytes(elf.read(place)?))?,
            TableForm::Relocated { .. } => {
                self.survey.relocations.pointer_at(place).filter(|pointer| pointer.source == Source::Stored)?.value
            }
        };
        let plausible = match self.survey.regions.at(target) {
            _ if self.listing.contains(target) => self.listing.line_at(target).is_some(),
            Some(region) if self.survey.is_fragment(region) => starts_instruction(self.survey, target),
            Some(region) => self.survey.regions.range(region).start == target,
            None => self.survey.regions.is_code(target),
        };
        plausible.then_some(target)
    }

    fn read_table(&mut self, address: Address, form: TableForm, bound: Option<Bound>) -> Option<usize> {
        let entry_bytes = if matches!(form, TableForm::Distances { .. }) { 4 } else { 8 };
        let room = u64::from(self.survey.next_data_start(address) - address).div_ceil(entry_bytes);
        let length = bound
            .map_or(room, |bound| if bound.is_tight { bound.values } else { bound.values.min(room) })
            .min(ENTRY_LIMIT);
        let targets: Vec<_> =
            (0..length).map_while(|n| self.entry(to_address(u64::from(address) + n * entry_bytes)?, form)).collect();
        let mut lines: Vec<_> = targets.iter().filter_map(|&target| self.listing.line_at(target)).collect();
        lines.sort_unstable();
        lines.dedup();
        // A table of other functions is no switch.
        if lines.iter().all(|&line| line == self.listing.entry) {
            return None;
        }
        lines.iter().for_each(|&line| self.listing.mark_target(line));
        let same = self
            .jumps
            .tables
            .iter()
            .rev()
            .take(8)
            .position(|table| (table.address, table.form, &table.targets) == (address, form, &targets));
        if same.is_none() {
            self.jumps.tables.push(FoundTable { address, form, targets, lines, values: None });
        }
        Some(self.jumps.tables.len() - 1 - same.unwrap_or(0))
    }
}
