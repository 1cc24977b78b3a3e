//! Resolves indirect jumps: finds each one's table by following addresses through the registers,
//! along the edges that the tables found so far add. Nothing is known at an entrance.

use super::disassembly::Disassembly;
use crate::analysis::Binary;
use crate::analysis::inspect::starts_instruction;
use crate::dataflow::{Lattice, Solver};
use crate::elf::relocations;
use crate::unwind::Unwind;
use hotcold_ids::InputAddr;
use hotcold_isa::{
    Assignment, Bound, Effect, Flow, Operand, RegisterSet, RegisterValues, Source, TableForm, TableJump, TargetSource,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

const ENTRY_LIMIT: u64 = 1 << 20;

type Values = RegisterValues<InputAddr>;

/// The addresses that registers hold on every path seen so far, if there was one.
#[derive(Clone, Default)]
struct Known(Option<Box<Values>>);

impl Lattice for Known {
    type Fact = Values;

    fn join(&mut self, values: &Values) -> bool {
        match &mut self.0 {
            Some(seen) => seen.merge(values, |one, other| one.filter(|_| one == other)),
            unseen => unseen.replace(Box::new(*values)).is_none(),
        }
    }
}

impl Known {
    fn values(&self) -> Values {
        self.0.as_deref().copied().unwrap_or_default()
    }
}

pub struct FoundTable {
    pub address: InputAddr,
    pub form: TableForm,
    pub targets: Vec<InputAddr>,
    /// The targets in this function, each once.
    pub lines: Vec<usize>,
    values: Known,
}

#[derive(Clone, Copy)]
pub struct Resolution {
    pub shape: TableJump,
    pub table: usize,
    /// What the base register holds; zero if there is none.
    pub base_value: InputAddr,
    /// The index is not proven to lie in the table.
    pub checked: bool,
}

pub struct Jump {
    pub line: usize,
    pub resolution: Option<Resolution>,
    /// Its target comes from arithmetic, so it may be an address that nothing refers to.
    pub computed: bool,
    shape: Option<TableJump>,
    at_load: Known,
    at_anchor: Known,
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
    binary: &'r Binary<'a>,
    code: &'r mut Disassembly,
    effects: &'r [Effect],
    unwind: &'r Unwind<'a>,
    labels: &'r Labels,
    jumps: Jumps,
    table_index: FxHashMap<(InputAddr, TableForm, Option<Bound>), Option<usize>>,
    /// For the lines that load or add, the jump that they prepare.
    prepares: FxHashMap<usize, usize>,
    /// What is known at the first line of each block.
    solver: Solver<Known>,
    reached: Vec<bool>,
    /// The table addresses that the function puts into registers.
    taken: BTreeSet<InputAddr>,
}

/// The jumps at the lines in `left_alone` stay unresolved.
pub fn resolve<'a>(
    binary: &Binary<'a>,
    code: &mut Disassembly,
    effects: &[Effect],
    unwind: &Unwind<'a>,
    labels: &Labels,
    left_alone: &FxHashSet<usize>,
) -> Jumps {
    code.lines.iter_mut().for_each(|line| line.inherits_proof = false);
    let mut prepares = FxHashMap::default();
    let mut jumps = Jumps::default();
    let guessed = guess_targets(binary, code);
    for line in (0..code.lines.len()).filter(|&line| code.lines[line].flow == Flow::IndirectJump) {
        let straight = code.straight_before(effects, line);
        let shape = binary.arch().table_jump(&straight).filter(|_| !left_alone.contains(&line));
        let steps = shape.iter().flat_map(|shape| [shape.load, shape.anchor.map_or(line, |anchor| anchor.0)]);
        prepares.extend(steps.chain([line]).map(|step| (step, jumps.all.len())));
        let computed = match binary.arch().target_source(&straight) {
            TargetSource::Memory => false,
            TargetSource::Computed => true,
            TargetSource::Unknown => !guessed.is_empty(),
        };
        let (at_load, at_anchor) = Default::default();
        jumps.all.push(Jump { line, resolution: None, computed, shape, at_load, at_anchor });
    }
    let (reached, solver, table_index) =
        (vec![false; code.lines.len()], Solver::new(code.lines.len()), FxHashMap::default());
    let resolver = Resolver {
        binary,
        code,
        effects,
        unwind,
        labels,
        jumps,
        table_index,
        prepares,
        solver,
        reached,
        taken: BTreeSet::new(),
    };
    resolver.run(&guessed)
}

/// The lines that tables of distances at the data addresses that the function takes would lead to.
fn guess_targets(binary: &Binary, code: &Disassembly) -> Vec<usize> {
    let taken = code.sites.iter().filter_map(|site| site.relative).filter(|held| held.is_taken);
    let tables: BTreeSet<InputAddr> =
        taken.map(|held| held.target).filter(|&address| binary.elf.is_constant(address)).collect();
    let targets = tables.into_iter().flat_map(|table| {
        let distances =
            binary.elf.bytes_at(table).as_chunks().0.iter().take((binary.next_data_start(table) - table) as usize / 4);
        distances.map_while(move |&distance| code.line_at(table.wrapping_add_signed(i32::from_le_bytes(distance))))
    });
    targets.collect()
}

impl Resolver<'_, '_> {
    fn run(mut self, guessed: &[usize]) -> Jumps {
        for line in 0..self.code.lines.len() {
            if line == self.code.entry || self.code.lines[line].entrance {
                self.solver.flow_to(line, &Values::default());
            }
        }
        let mut opened = 0;
        loop {
            while let Some(line) = self.solver.next_changed() {
                self.follow(line);
            }
            self.add_loose(guessed);
            if opened == self.jumps.loose.len() {
                break;
            }
            opened = self.jumps.loose.len();
            for line in self.jumps.loose.clone() {
                self.code.mark_entrance(line);
                self.solver.flow_to(line, &Values::default());
            }
        }
        self.settle_proofs();
        self.jumps
    }

    /// Adds the lines at which the unresolved jumps that were reached may land.
    fn add_loose(&mut self, guessed: &[usize]) {
        let (code, unwind) = (&*self.code, self.unwind);
        let frame = |line: usize| unwind.state_at(code.lines[line].address).row.cfa;
        let reached = || self.jumps.unresolved().filter(|jump| self.reached[jump.line]);
        let mut frames: Vec<_> = reached().map(|jump| frame(jump.line)).collect();
        frames.dedup();
        // A jump keeps the stack, so a tail call does not land at a label within the frame.
        let mut found: Vec<usize> =
            self.labels.lines.iter().copied().filter(|&line| frames.contains(&frame(line))).collect();
        if reached().any(|jump| jump.computed || self.labels.taken) {
            let unexplained = (0..code.lines.len()).filter(|&line| code.follows_barrier(line));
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
            let bound = self.binary.arch().table_bound(&self.code.straight_before(self.effects, shape.jump), &shape);
            let proof = bound.filter(|bound| bound.0.values <= table.targets.len() as u64).and_then(|bound| bound.1);
            resolution.checked = proof.is_none();
            let proven = proof.unwrap_or(shape.load) + 1..=shape.jump;
            self.code.lines[proven].iter_mut().for_each(|line| line.inherits_proof = true);
            self.taken.extend(shape.base.map(|_| resolution.base_value));
            self.taken.extend(table.form.anchor());
        }
        if !self.taken.is_empty() {
            // The values are final, so this pass only marks.
            let leaders: Vec<_> =
                (0..self.code.lines.len()).filter(|&line| self.solver.known[line].0.is_some()).collect();
            leaders.into_iter().for_each(|line| self.follow(line));
        }
    }

    /// Brings the values up to date for one line.
    fn step(&self, values: &mut Values, line: usize) {
        let (instruction, abi) = (&self.code.instructions[line], self.binary.elf.abi());
        let by_callee = match self.code.lines[line].flow {
            // A compiler that knows the callee may keep a value in any register but those of results.
            Flow::Call => abi.results,
            Flow::IndirectCall => abi.caller_saved,
            _ => RegisterSet::NONE,
        };
        let result = instruction.assignment().and_then(|Assignment { to, from }| match (to, from) {
            (Operand::Register(to), Source::Constant(number)) => Some((to, InputAddr::checked(number)?)),
            (Operand::Register(to), Source::Operand(Operand::Register(from))) => Some((to, values.get(from)?)),
            _ => None,
        });
        values.step(self.effects[line].written | by_callee, result);
    }

    /// Goes through the block that starts at `line`.
    fn follow(&mut self, mut line: usize) {
        let mut values = self.solver.known[line].values();
        loop {
            self.reached[line] = true;
            let here = self.code.lines[line];
            if !self.taken.is_empty() {
                self.code.lines[line].inherits_proof |= values.values().any(|value| self.taken.contains(&value));
            } else if let Some(&jump) = self.prepares.get(&line) {
                self.observe(jump, line, &values);
            }
            let pad =
                self.unwind.lsda.as_ref().and_then(|_| self.unwind.landing_pad(self.unwind.state_at(here.address)));
            if let Some(pad) = pad.and_then(|pad| self.code.line_at(pad)) {
                // The instruction may throw before or after it has its effect, and the unwinder restores only what
                // every callee keeps.
                let mut after = values;
                self.step(&mut after, line);
                for mut thrown in [values, after] {
                    thrown.forget(self.binary.elf.abi().caller_saved);
                    self.solver.flow_to(pad, &thrown);
                }
            }
            self.step(&mut values, line);
            if let Some(target) = here.target {
                self.solver.flow_to(target as usize, &values);
            }
            match self.code.next(line).filter(|_| here.runs_on()) {
                Some(next) if self.code.lines[next].leader => {
                    self.solver.flow_to(next, &values);
                    return;
                }
                Some(next) => line = next,
                None => return,
            }
        }
    }

    fn observe(&mut self, index: usize, line: usize, values: &Values) {
        let jump = &mut self.jumps.all[index];
        if jump.shape.is_some_and(|shape| shape.load == line) {
            jump.at_load.join(values);
        }
        if jump.shape.and_then(|shape| shape.anchor).is_some_and(|anchor| anchor.0 == line) {
            jump.at_anchor.join(values);
        }
        if jump.line != line {
            return;
        }
        let earlier = jump.resolution;
        let resolution = self.resolution(index);
        self.jumps.all[index].resolution = resolution;
        if let Some(table) = resolution.or(earlier).map(|resolution| resolution.table)
            && self.jumps.tables[table].values.join(values)
        {
            let merged = self.jumps.tables[table].values.values();
            self.jumps.tables[table]
                .lines
                .clone()
                .into_iter()
                .for_each(|target| _ = self.solver.flow_to(target, &merged));
        }
        if resolution.is_none() {
            self.jumps.loose.extend(earlier.iter().flat_map(|earlier| &self.jumps.tables[earlier.table].lines));
        }
    }

    fn resolution(&mut self, index: usize) -> Option<Resolution> {
        let jump = &self.jumps.all[index];
        let shape = jump.shape?;
        let relocated = self.binary.elf.position_independent;
        let base_value = match shape.base {
            Some(base) => jump.at_load.values().get(base)?,
            None if relocated => return None,
            None => InputAddr::ZERO,
        };
        let form = match shape.anchor {
            Some((_, register)) => TableForm::Distances { anchor: jump.at_anchor.values().get(register)? },
            None if relocated => TableForm::Relocated { anchor: base_value },
            None => TableForm::Addresses,
        };
        let address = base_value.checked_add_signed(shape.displacement)?;
        let bound = self
            .binary
            .arch()
            .table_bound(&self.code.straight_before(self.effects, shape.jump), &shape)
            .map(|bound| bound.0);
        if !self.table_index.contains_key(&(address, form, bound)) {
            let table = self.read_table(address, form, bound);
            self.table_index.insert((address, form, bound), table);
        }
        Some(Resolution { shape, table: self.table_index[&(address, form, bound)]?, base_value, checked: true })
    }

    fn entry(&self, place: InputAddr, form: TableForm) -> Option<InputAddr> {
        let elf = &self.binary.elf;
        let target = match form {
            _ if !elf.is_constant(place) => return None,
            TableForm::Distances { anchor } => anchor.checked_add_signed(i32::from_le_bytes(elf.read(place)?))?,
            TableForm::Addresses => InputAddr::checked(u64::from_le_bytes(elf.read(place)?))?,
            TableForm::Relocated { .. } => {
                self.binary
                    .relocations
                    .pointer_at(place)
                    .filter(|pointer| pointer.source == relocations::Source::Stored)?
                    .value
            }
        };
        let plausible = match self.binary.regions.at(target) {
            _ if self.code.contains(target) => self.code.line_at(target).is_some(),
            Some(region) if self.binary.is_fragment(region) => starts_instruction(self.binary, target),
            Some(region) => self.binary.regions.range(region).start == target,
            None => self.binary.regions.is_code(target),
        };
        plausible.then_some(target)
    }

    fn read_table(&mut self, address: InputAddr, form: TableForm, bound: Option<Bound>) -> Option<usize> {
        let entry_bytes = if matches!(form, TableForm::Distances { .. }) { 4 } else { 8 };
        let room = u64::from(self.binary.next_data_start(address) - address).div_ceil(entry_bytes);
        let length = bound
            .map_or(room, |bound| if bound.is_tight { bound.values } else { bound.values.min(room) })
            .min(ENTRY_LIMIT);
        let targets: Vec<_> = (0..length)
            .map_while(|n| self.entry(InputAddr::checked(u64::from(address) + n * entry_bytes)?, form))
            .collect();
        let mut lines: Vec<_> = targets.iter().filter_map(|&target| self.code.line_at(target)).collect();
        lines.sort_unstable();
        lines.dedup();
        // A table of other functions is no switch.
        if lines.iter().all(|&line| line == self.code.entry) {
            return None;
        }
        lines.iter().for_each(|&line| self.code.mark_target(line));
        let same = self
            .jumps
            .tables
            .iter()
            .rev()
            .take(8)
            .position(|table| (table.address, table.form, &table.targets) == (address, form, &targets));
        if same.is_none() {
            self.jumps.tables.push(FoundTable { address, form, targets, lines, values: Known::default() });
        }
        Some(self.jumps.tables.len() - 1 - same.unwrap_or(0))
    }
}
