//! Walks old code and its copy side by side, along every path.
//!
//! Padding and direct jumps do nothing, so both sides pass over them. Every other instruction must
//! have its twin, in the same unwind state. Where the copy reaches old code or another entrance,
//! the two must be at the same place; that entrance is proven by its own walk.

use crate::added::{self, STATUS_FLAGS, Tables, same_operand};
use crate::frames::{Cursor, Frames};
use crate::handlers::Handler;
use crate::manifest::{Function, is_inside};
use crate::{Fault, Mismatch, Pair};
use iced_x86::{Code, ConditionCode, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashSet;

/// Straight code is remembered as walked once in so many bytes, which keeps the walk linear.
const MEMORY_STRIDE: u64 = 128;
/// How far the copy's padding and jumps are followed to see what comes next.
const PEEK_LIMIT: usize = 64;

#[derive(Clone, Copy, Default)]
struct Path {
    old: u64,
    new: u64,
    /// Set while `old` is in a callee that the copy has inlined: the call, and where it returns to.
    inlined: Option<(u64, u64)>,
    /// An old instruction whose unwind row still holds, such as the branch that led here.
    came_from: Option<u64>,
    /// The flags that added code has changed.
    spoiled: u32,
}

/// Where control goes after an instruction that does nothing.
fn idle(instruction: &Instruction) -> Option<u64> {
    match instruction.mnemonic() {
        Mnemonic::Nop | Mnemonic::Endbr64 => Some(instruction.next_ip()),
        Mnemonic::Jmp if instruction.is_jmp_short_or_near() => Some(instruction.near_branch_target()),
        _ => None,
    }
}

/// The idle instructions from `address` on and the first other one, or, in an endless loop, up to its lowest.
fn run_from<'f>(file: &'f crate::Code, address: u64) -> impl Iterator<Item = Instruction> + 'f {
    let (mut landmark, mut steps, mut lowest) = (u64::MAX, 0u64, u64::MAX);
    let mut last = None;
    std::iter::successors(Some(file.decode(address)), move |previous| {
        let next = idle(previous).filter(|_| last != Some(previous.ip()))?;
        steps += 1;
        lowest = lowest.min(next);
        if next == landmark {
            last = Some(lowest);
        } else if steps.is_power_of_two() && last.is_none() {
            (landmark, lowest) = (next, next);
        }
        Some(file.decode(next))
    })
}

pub fn resting(file: &crate::Code, address: u64) -> Instruction {
    let first = file.decode(address);
    idle(&first).and_then(|_| run_from(file, address).last()).unwrap_or(first)
}

/// Whether `new` is old code, or a claimed entrance, that does what `old` does.
pub fn same_place(pair: &Pair, old: u64, new: u64) -> bool {
    let claimed = match pair.manifest.originals.get(&new) {
        Some(&claimed) => claimed,
        None if (new == old || !pair.is_new_code(new)) && !is_inside(&pair.manifest.forwards, new) => new,
        None => return false,
    };
    claimed == old || resting(&pair.old, claimed).ip() == resting(&pair.old, old).ip()
}

pub struct Walker<'p, 'a> {
    pair: &'p Pair<'p, 'a>,
    old_states: Cursor<'p, 'a>,
    new_states: Cursor<'p, 'a>,
    forwards: &'p [u64],
    pending: Vec<Path>,
    walked: FxHashSet<(u32, u32, u32)>,
    tables: FxHashSet<u64>,
    last_pads: (u64, u64),
    instructions: u64,
}

/// Whether the path goes on.
type Step = Result<bool, Mismatch>;

impl<'p, 'a> Walker<'p, 'a> {
    pub fn new(pair: &'p Pair<'p, 'a>, old_frames: &'p Frames<'a>, new_frames: &'p Frames<'a>) -> Self {
        let (old_states, new_states) = (Cursor::new(&pair.old, old_frames), Cursor::new(&pair.new, new_frames));
        let (pending, walked, tables, last_pads, instructions) = Default::default();
        Self { pair, old_states, new_states, forwards: &[], pending, walked, tables, last_pads, instructions }
    }

    /// Returns how many instructions were compared.
    pub fn function(&mut self, function: &'p Function) -> Result<u64, Fault> {
        self.old_states.clear();
        self.new_states.clear();
        self.pending.clear();
        self.walked = FxHashSet::with_capacity_and_hasher(128, Default::default());
        self.tables.clear();
        (self.forwards, self.instructions) = (&function.forwards, 0);
        for &at in &function.forwards {
            let jump = self.pair.new.decode(at);
            if jump.code() != Code::Jmp_rel32_64 || jump.len() != 5 {
                return Err(Fault::Changed(at));
            }
            if !same_place(self.pair, at, jump.near_branch_target()) {
                self.pending.push(Path { old: at, new: jump.near_branch_target(), ..Path::default() });
            }
        }
        self.pending.extend(function.entrances.iter().chain(&function.hook).map(|&(old, new)| Path {
            old,
            new,
            ..Path::default()
        }));
        while let Some(mut path) = self.pending.pop() {
            let walked = self.follow(&mut path, function.hook.is_some());
            walked.map_err(|mismatch| Fault::Code {
                function: function.address,
                old: path.old,
                new: path.new,
                mismatch,
            })?;
        }
        Ok(self.instructions)
    }

    fn first_visit(&mut self, path: &Path) -> bool {
        self.walked.insert((path.old as u32, path.new as u32, path.inlined.map_or(0, |call| call.0 as u32)))
    }

    /// Queues a path that a transfer of control starts, unless it ends at once.
    fn branch(&mut self, path: Path) -> Result<(), Mismatch> {
        if !self.new_states.is_near(path.new) {
            if path.inlined.is_none() && same_place(self.pair, path.old, path.new) {
                return Ok(());
            }
            if !self.pair.is_new_code(path.new) {
                return self.leave_inlined(path);
            }
        }
        if self.first_visit(&path) {
            self.pending.push(path);
        }
        Ok(())
    }

    /// The copy may branch to old code straight from the end of an inlined callee.
    fn leave_inlined(&mut self, path: Path) -> Result<(), Mismatch> {
        let old = resting(&self.pair.old, path.old);
        match path.inlined {
            Some((_, resume)) if old.code() == Code::Retnq => self.branch(Path { old: resume, inlined: None, ..path }),
            None if old.is_call_near()
                && resting(&self.pair.old, old.near_branch_target()).code() == Code::Retnq
                && self.first_visit(&path) =>
            {
                self.branch(Path { old: old.next_ip(), ..path })
            }
            _ => Err(Mismatch::Successor),
        }
    }

    fn follow(&mut self, path: &mut Path, is_hook: bool) -> Result<(), Mismatch> {
        loop {
            let stride = path.new / MEMORY_STRIDE;
            self.skip_equal_bytes(path)?;
            if !self.step(path, is_hook)? || path.new / MEMORY_STRIDE != stride && !self.first_visit(path) {
                return Ok(());
            }
        }
    }

    /// The common case, with half the decoding: plain instructions whose bytes are the same.
    fn skip_equal_bytes(&mut self, path: &mut Path) -> Result<(), Mismatch> {
        let pair = self.pair;
        let (mut before, mut after) = (pair.old.code_at(path.old), pair.new.code_at(path.new));
        let stride = path.new / MEMORY_STRIDE;
        while path.inlined.is_none() && before.first() == after.first() && path.new / MEMORY_STRIDE == stride {
            let old = pair.old.decode(path.old);
            let plain = old.flow_control() == FlowControl::Next
                && idle(&old).is_none()
                && !old.is_ip_rel_memory_operand()
                && !old.is_stack_instruction()
                && old.op0_register() != Register::RSP;
            let same = before
                .split_off(..old.len())
                .zip(after.split_off(..old.len()))
                .is_some_and(|(a, b)| a.iter().zip(b).all(|(a, b)| a == b));
            if !plain || !same || old.rflags_read() & path.spoiled != 0 {
                break;
            }
            self.same_state(path.old, path.new)?;
            self.instructions += 1;
            path.came_from = (!self.old_states.is_near(old.next_ip())).then_some(path.old);
            (path.old, path.new, path.spoiled) =
                (old.next_ip(), path.new + old.len() as u64, path.spoiled & !old.rflags_modified());
        }
        Ok(())
    }

    fn step(&mut self, path: &mut Path, is_hook: bool) -> Step {
        let pair = self.pair;
        let (old, new) = (resting(&pair.old, path.old), pair.new.decode(path.new));
        let calls = |target: u64| {
            let next = if idle(&new).is_some() {
                run_from(&pair.new, path.new).take(PEEK_LIMIT).last().unwrap_or(new)
            } else {
                new
            };
            next.is_call_near() && same_place(pair, target, next.near_branch_target())
        };
        if let Some(counting) = added::counting(pair, &new, is_hook || old.is_call_near_indirect()) {
            counting
                .steps
                .iter()
                .flatten()
                .filter(|_| !is_hook)
                .try_for_each(|&(at, depth)| self.added_row(path, at, depth))?;
            (path.new, path.spoiled) = (counting.next, path.spoiled | counting.spoiled_flags);
            return counting.other_next.map_or(Ok(()), |new| self.branch(Path { new, ..*path })).map(|()| true);
        }
        match path.inlined {
            None if old.is_call_near() && !calls(old.near_branch_target()) && pair.manifest.routines.is_empty() => {
                *path = Path { old: old.near_branch_target(), inlined: Some((old.ip(), old.next_ip())), ..*path };
                return Ok(true);
            }
            Some((call, resume)) if old.code() == Code::Retnq && !calls(old.ip()) => {
                *path = Path { old: resume, inlined: None, came_from: Some(call), ..*path };
                return Ok(self.first_visit(path));
            }
            _ => {}
        }
        if let Some(next) = idle(&new) {
            if !is_hook {
                self.added_row(path, new.ip(), 0)?;
            }
            path.new = next;
            return if new.mnemonic() == Mnemonic::Jmp { self.branch(*path).map(|()| false) } else { Ok(true) };
        }
        self.instructions += 1;
        if old.is_invalid() || new.is_invalid() {
            return Err(Mismatch::Instruction);
        }
        if old.rflags_read() & path.spoiled != 0 {
            return Err(Mismatch::Flags);
        }
        if let Some((call, resume)) = path.inlined {
            let continues = new.is_call_near() && same_place(pair, old.ip(), new.near_branch_target());
            if continues
                || old.is_jmp_near_indirect() && new.is_call_near_indirect() && same_operand((&old, 0), (&new, 0))
            {
                self.same_state(call, new.ip())?;
                *path = Path { old: resume, new: new.next_ip(), inlined: None, came_from: Some(call), spoiled: 0 };
                return Ok(true);
            }
        }
        if self.is_twin(&old, &new) { self.twins(path, &old, &new) } else { self.replacement(path, &old, &new) }
    }

    fn is_twin(&self, old: &Instruction, new: &Instruction) -> bool {
        match old.flow_control() {
            FlowControl::ConditionalBranch if old.is_jcc_short_or_near() => new.is_jcc_short_or_near(),
            FlowControl::ConditionalBranch => old.code() == new.code(),
            FlowControl::Call if old.is_call_near() => new.is_call_near(),
            FlowControl::IndirectBranch => old.code() == new.code() && same_operand((old, 0), (new, 0)),
            _ => old == new,
        }
    }

    fn twins(&mut self, path: &mut Path, old: &Instruction, new: &Instruction) -> Step {
        match path.inlined {
            Some((call, _)) => {
                let registers = [old.op0_register(), old.op1_register(), old.memory_base()];
                let leaves = !matches!(old.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
                if leaves
                    || old.is_stack_instruction()
                    || registers.iter().any(|register| register.full_register() == Register::RSP)
                {
                    return Err(Mismatch::Instruction);
                }
                let callee = self.old_states.at(old.ip());
                (callee.row.is_some_and(|row| row.is_at_call()) && callee.handler == Handler::PassThrough)
                    .then_some(())
                    .ok_or(Mismatch::UnwindRow)?;
                self.same_state(call, new.ip())?;
            }
            // A jump of the procedure linkage table is copied into the frame that jumped to it.
            None if old.is_jmp_near_indirect() && old.is_ip_rel_memory_operand() => {
                self.added_row(path, new.ip(), 0)?
            }
            None => self.same_state(old.ip(), new.ip())?,
        }
        let keeps_row = old.flow_control() != FlowControl::Next || !self.old_states.is_near(old.next_ip());
        *path = Path {
            old: old.next_ip(),
            new: new.next_ip(),
            came_from: keeps_row.then(|| old.ip()),
            spoiled: path.spoiled & !old.rflags_modified(),
            ..*path
        };
        match old.flow_control() {
            FlowControl::ConditionalBranch => {
                let mut inverse = *old;
                inverse.negate_condition_code();
                let (mut taken, mut next) = (old.near_branch_target(), old.next_ip());
                if old.condition_code() != new.condition_code() {
                    (inverse.condition_code() == new.condition_code()).then_some(()).ok_or(Mismatch::Instruction)?;
                    (taken, next) = (next, taken);
                }
                if is_inside(self.forwards, old.near_branch_target()) {
                    return Err(Mismatch::InsideForward);
                }
                self.branch(Path { old: taken, new: new.near_branch_target(), ..*path })?;
                path.old = next;
                Ok(true)
            }
            FlowControl::Call if old.is_call_near() => {
                path.spoiled = 0;
                same_place(self.pair, old.near_branch_target(), new.near_branch_target())
                    .then_some(true)
                    .ok_or(Mismatch::Successor)
            }
            FlowControl::IndirectCall => {
                path.spoiled = 0;
                Ok(true)
            }
            FlowControl::Return | FlowControl::IndirectBranch => Ok(false),
            _ => Ok(true),
        }
    }

    /// The copy differs: it must be one of the known ways to do the same.
    fn replacement(&mut self, path: &mut Path, old: &Instruction, new: &Instruction) -> Step {
        let pair = self.pair;
        let spoiled = Path { spoiled: STATUS_FLAGS, ..*path };
        if (old.is_call_near_indirect() && path.inlined.is_none() || old.is_jmp_near_indirect())
            && let Some((value, comparison)) = added::target_comparison(pair, new, old)
        {
            let (equal, other) =
                added::outcomes(&pair.new, &comparison, ConditionCode::e).ok_or(Mismatch::Instruction)?;
            [new.ip(), comparison.ip(), comparison.next_ip()]
                .into_iter()
                .try_for_each(|at| self.added_row(path, at, 0))?;
            let inlined = path.inlined.or(old.is_call_near_indirect().then(|| (old.ip(), old.next_ip())));
            let came_from = path.came_from.filter(|_| old.ip() != path.old).or(Some(path.old));
            self.branch(Path { old: value, new: equal, inlined, came_from, ..spoiled })?;
            self.branch(Path { new: other, ..spoiled })?;
            return Ok(false);
        }
        if let Some(number) = added::index_comparison(new, old) {
            [new.ip(), new.next_ip()].into_iter().try_for_each(|at| self.added_row(path, at, 0))?;
            if let Some((equal, other)) = added::outcomes(&pair.new, new, ConditionCode::e) {
                let case = added::case(pair, old, other, number).ok_or(Mismatch::Successor)?;
                self.branch(Path { old: case, new: equal, came_from: Some(old.ip()), ..spoiled })?;
                self.branch(Path { new: other, ..spoiled })?;
                return Ok(false);
            }
            let (beyond, within) = added::outcomes(&pair.new, new, ConditionCode::ae).ok_or(Mismatch::Instruction)?;
            pair.manifest
                .dispatches
                .get(&resting(&pair.new, within).ip())
                .filter(|claim| claim.entries >= number)
                .ok_or(Mismatch::Successor)?;
            [beyond, within].into_iter().try_for_each(|new| self.branch(Path { new, ..spoiled }))?;
            return Ok(false);
        }
        let claim =
            *pair.manifest.dispatches.get(&new.ip()).filter(|_| path.inlined.is_none()).ok_or(Mismatch::Instruction)?;
        let tables = Tables::recognize(pair, old, new, claim).ok_or(Mismatch::Instruction)?;
        for instruction in &tables.replacement {
            self.same_state(old.ip(), instruction.ip())?;
            (path.old, path.new, path.came_from) = (old.next_ip(), instruction.next_ip(), None);
        }
        for number in 0..if self.tables.insert(tables.new_address) { claim.entries } else { 0 } {
            let (old, new) = tables.entry(pair, claim.anchor, number).ok_or(Mismatch::Successor)?;
            if is_inside(self.forwards, old) {
                return Err(Mismatch::InsideForward);
            }
            self.branch(Path { old, new, ..Path::default() })?;
        }
        Ok(!old.is_jmp_near_indirect())
    }

    fn same_state(&mut self, old: u64, new: u64) -> Result<(), Mismatch> {
        let (before, after) = (self.old_states.at(old), self.new_states.at(new));
        match (before.handler, after.handler) {
            _ if before.row != after.row => Err(Mismatch::UnwindRow),
            (Handler::Land { pad: old, action }, Handler::Land { pad: new, action: copied }) if action == copied => {
                let is_new = std::mem::replace(&mut self.last_pads, (old, new)) != (old, new);
                if is_new {
                    self.branch(Path { old, new, ..Path::default() }).map_err(|_| Mismatch::Handler)
                } else {
                    Ok(())
                }
            }
            (before, after) => (before == after).then_some(()).ok_or(Mismatch::Handler),
        }
    }

    /// An added instruction changes no state, so it may have the row of any old one that does not either.
    fn added_row(&mut self, path: &Path, at: u64, pushed: i64) -> Result<(), Mismatch> {
        let row = self.new_states.at(at).row.map(|row| row.before_push(pushed));
        let pair = self.pair;
        let nearby = path.inlined.map(|call| call.0).into_iter().chain(path.came_from).chain([path.old]);
        let mut candidates = nearby.chain(
            std::iter::once(path.old).flat_map(|old| run_from(&pair.old, old).map(|instruction| instruction.ip())),
        );
        let limit = if path.inlined.is_some() { 1 } else { usize::MAX };
        candidates
            .by_ref()
            .take(limit)
            .any(|old| self.old_states.at(old).row == row)
            .then_some(())
            .ok_or(Mismatch::UnwindRow)
    }
}
