//! Walks old code and its copy side by side, along every path.
//!
//! Padding and direct jumps do nothing, so both sides pass over them. Every other instruction must
//! have its twin, in the same unwind state. Where the copy reaches old code or another entrance,
//! the two must be at the same place; that entrance is proven by its own walk.
//!
//! The walk notes what added code changes, and which tables it reads. `liveness` and `premises` then prove those harmless.

mod progress;
mod states;
mod tables;

use crate::added::{self, same_operand};
use crate::early::{self, EarlyComparison};
use crate::frames::{Cursor, Frames};
use crate::handlers::Handler;
use crate::liveness::{IndirectTargets, Locations, STATUS_FLAGS, Search};
use crate::manifest::{Function, is_inside};
use crate::names::Names;
use crate::old_branches::OldBranches;
use crate::{Fault, Mismatch, Pair};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};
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
    /// Set from a landing pad up to the first jump, which may be that of a trampoline.
    is_landing: bool,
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

/// Whether two indirect jumps or calls go to one place, and agree on `notrack`.
fn same_target(old: &Instruction, new: &Instruction) -> bool {
    same_operand((old, 0), (new, 0)) && (old.segment_prefix() == Register::DS) == (new.segment_prefix() == Register::DS)
}

/// Whether an operand names the stack pointer.
fn uses_stack(instruction: &Instruction) -> bool {
    let operands = [0, 1, 2, 3].map(|number| instruction.op_register(number));
    operands.into_iter().chain([instruction.memory_base()]).any(|register| register.full_register() == Register::RSP)
}

pub struct Walker<'p, 'a> {
    pair: &'p Pair<'p, 'a>,
    old_states: Cursor<'p, 'a>,
    new_states: Cursor<'p, 'a>,
    old_branches: &'p OldBranches,
    names: Option<&'p Names>,
    forwards: &'p [u64],
    pending: Vec<Path>,
    walked: FxHashSet<(u32, u32, u32)>,
    tables: tables::Tables,
    /// Where added code leaves which flags and registers changed.
    changes: Vec<(Path, Locations)>,
    targets: IndirectTargets,
    search: Search,
    compared: states::Compared,
    instructions: u64,
}

/// Whether the path goes on.
type Step = Result<bool, Mismatch>;

impl<'p, 'a> Walker<'p, 'a> {
    pub fn new(
        pair: &'p Pair<'p, 'a>,
        (old_frames, new_frames): (&'p Frames<'a>, &'p Frames<'a>),
        old_branches: &'p OldBranches,
        names: Option<&'p Names>,
    ) -> Self {
        let (old_states, new_states) = (Cursor::new(&pair.old, old_frames), Cursor::new(&pair.new, new_frames));
        let (pending, walked, tables, changes, targets, compared, instructions) = Default::default();
        let (forwards, search) = (&[], Search::new());
        Self {
            pair,
            old_states,
            new_states,
            old_branches,
            names,
            forwards,
            pending,
            walked,
            tables,
            changes,
            targets,
            search,
            compared,
            instructions,
        }
    }

    /// Returns how many instructions were compared.
    pub fn function(&mut self, function: &'p Function) -> Result<u64, Fault> {
        self.old_states.clear();
        self.new_states.clear();
        self.pending.clear();
        self.walked = FxHashSet::with_capacity_and_hasher(128, Default::default());
        self.changes.clear();
        self.search.clear();
        (self.tables, self.compared) = Default::default();
        let returned_flags = self.old_branches.returned_flags.get(&function.address).copied().unwrap_or(0);
        self.targets = IndirectTargets { lists: vec![function.labels.clone()], returned_flags, ..Default::default() };
        let fault = |old, new, mismatch| Fault::Code { function: function.address, old, new, mismatch };
        let intruders = function.forwards.iter().filter_map(|at| self.old_branches.intruders.get(at));
        if let Some(&at) =
            function.labels.iter().filter(|&&at| is_inside(&function.forwards, at)).chain(intruders).next()
        {
            return Err(fault(at, at, Mismatch::InsideForward));
        }
        (self.forwards, self.instructions) = (&function.forwards, 0);
        for &at in &function.forwards {
            let jump = self.pair.new.decode(at);
            if jump.code() != Code::Jmp_rel32_64 || jump.len() != 5 {
                return Err(Fault::Changed(at));
            }
            // The jump follows the `endbr64` of an entrance that has one.
            let target = jump.near_branch_target();
            if !self.pair.is_new_code(target) || !same_place(self.pair, at, target) {
                return Err(Fault::Changed(at));
            }
        }
        self.pending.extend(function.entrances.iter().chain(&function.hook).map(|&(old, new)| Path {
            old,
            new,
            ..Path::default()
        }));
        while let Some(mut path) = self.pending.pop().or_else(|| self.doubtful_landing()) {
            self.follow(&mut path, function.hook.is_some()).map_err(|mismatch| fault(path.old, path.new, mismatch))?;
        }
        if let Some((old, new)) = self.unproven_dispatch(function) {
            return Err(fault(old, new, Mismatch::TablePremise));
        }
        for (path, changed) in &self.changes {
            let original = (&self.pair.old, &mut self.old_states, &self.targets);
            if let Some(read) = self.search.find_reader(original, path.old, *changed) {
                let mismatch = if read & STATUS_FLAGS != 0 { Mismatch::Flags } else { Mismatch::Register };
                return Err(fault(path.old, path.new, mismatch));
            }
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
            let old = self.skip_equal_bytes(path)?;
            let old = idle(&old).map_or(old, |_| resting(&self.pair.old, path.old));
            if !self.step(path, old, is_hook)? || path.new / MEMORY_STRIDE != stride && !self.first_visit(path) {
                return Ok(());
            }
        }
    }

    /// The common case, with half the decoding: plain instructions whose bytes are the same.
    /// Returns the old instruction that follows them.
    fn skip_equal_bytes(&mut self, path: &mut Path) -> Result<Instruction, Mismatch> {
        let pair = self.pair;
        let (mut before, mut after) = (pair.old.code_at(path.old), pair.new.code_at(path.new));
        let (stride, mut old) = (path.new / MEMORY_STRIDE, Instruction::default());
        while path.inlined.is_none() && before.first() == after.first() && path.new / MEMORY_STRIDE == stride {
            pair.old.decode_into(path.old, &mut old);
            let plain = old.flow_control() == FlowControl::Next
                && idle(&old).is_none()
                && !old.is_ip_rel_memory_operand()
                // A call of a counting routine could begin with the same bytes.
                && (pair.manifest.routines.is_empty()
                    || !matches!(old.code(), Code::Push_rm64 | Code::Pushq_imm32) && old.op0_register() != Register::RSP);
            let same = before
                .split_off(..old.len())
                .zip(after.split_off(..old.len()))
                .is_some_and(|(a, b)| a.iter().zip(b).all(|(a, b)| a == b));
            if !plain || !same {
                return Ok(old);
            }
            self.same_state(path.old, path.new)?;
            self.instructions += 1;
            path.is_landing = false;
            path.came_from = (!self.old_states.is_near(old.next_ip())).then_some(path.old);
            (path.old, path.new) = (old.next_ip(), path.new + old.len() as u64);
        }
        Ok(pair.old.decode(path.old))
    }

    /// `old` is the next instruction of the original that does something.
    fn step(&mut self, path: &mut Path, old: Instruction, is_hook: bool) -> Step {
        let pair = self.pair;
        let new = pair.new.decode(path.new);
        let calls = |target: u64| {
            let next = if idle(&new).is_some() {
                run_from(&pair.new, path.new).take(PEEK_LIMIT).last().unwrap_or(new)
            } else {
                new
            };
            next.is_call_near() && same_place(pair, target, next.near_branch_target())
        };
        if let Some(counting) = added::counting(pair, &new, &old, is_hook) {
            counting
                .steps
                .iter()
                .flatten()
                .filter(|_| !is_hook)
                .try_for_each(|&(at, depth)| self.added_row(path, at, depth))?;
            // If reading a jump's operand faults, a landing pad would find the stack pointer moved.
            let may_fault =
                old.is_jmp_near_indirect() && old.op0_kind() == OpKind::Memory && old.memory_base() != Register::RIP;
            if may_fault
                && counting.steps.iter().all(Option::is_some)
                && matches!(self.new_states.at(new.ip()).handler, Handler::Land { .. })
            {
                return Err(Mismatch::Handler);
            }
            self.changes.push((*path, counting.changed_flags));
            for next in counting.other_next.into_iter().chain([counting.next]) {
                self.makes_progress(new.ip(), &Path { new: next, ..*path }, &old)?;
            }
            path.new = counting.next;
            return counting.other_next.map_or(Ok(()), |new| self.branch(Path { new, ..*path })).map(|()| true);
        }
        match path.inlined {
            // Padding and jumps that lead up to an inlined callee may have the state of what came before.
            None if old.is_call_near()
                && !calls(old.near_branch_target())
                && pair.manifest.routines.is_empty()
                && (idle(&new).is_none() || self.added_row(path, new.ip(), 0).is_err()) =>
            {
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
            self.makes_progress(new.ip(), path, &old)?;
            path.is_landing &= new.mnemonic() == Mnemonic::Endbr64;
            return if new.mnemonic() == Mnemonic::Jmp { self.branch(*path).map(|()| false) } else { Ok(true) };
        }
        self.instructions += 1;
        path.is_landing = false;
        if old.is_invalid() || new.is_invalid() {
            return Err(Mismatch::Instruction);
        }
        if let Some((call, resume)) = path.inlined {
            let continues = new.is_call_near() && same_place(pair, old.ip(), new.near_branch_target());
            if continues
                || old.is_jmp_near_indirect()
                    && new.is_call_near_indirect()
                    && same_target(&old, &new)
                    && !uses_stack(&new)
            {
                self.same_state(call, new.ip())?;
                self.same_return(resume, new.next_ip())?;
                *path = Path { old: resume, new: new.next_ip(), inlined: None, came_from: Some(call), ..*path };
                return Ok(true);
            }
        }
        if let Some(comparison) = early::recognize(pair, &old, &new).filter(|_| path.inlined.is_none()) {
            return self.early_comparison(path, &comparison).map(|()| false);
        }
        if self.is_twin(&old, &new) { self.twins(path, &old, &new) } else { self.replacement(path, &old, &new) }
    }

    fn is_twin(&self, old: &Instruction, new: &Instruction) -> bool {
        match old.flow_control() {
            FlowControl::ConditionalBranch if old.is_jcc_short_or_near() => new.is_jcc_short_or_near(),
            FlowControl::ConditionalBranch => old.code() == new.code(),
            FlowControl::Call if old.is_call_near() => new.is_call_near(),
            FlowControl::IndirectBranch => old.code() == new.code() && same_target(old, new),
            _ => old == new,
        }
    }

    fn twins(&mut self, path: &mut Path, old: &Instruction, new: &Instruction) -> Step {
        match path.inlined {
            Some((call, _)) => {
                let leaves = !matches!(old.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
                if leaves || old.is_stack_instruction() || uses_stack(old) {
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
        *path = Path { old: old.next_ip(), new: new.next_ip(), came_from: keeps_row.then(|| old.ip()), ..*path };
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
            FlowControl::Call
                if old.is_call_near() && !same_place(self.pair, old.near_branch_target(), new.near_branch_target()) =>
            {
                Err(Mismatch::Successor)
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                self.same_return(path.old, path.new)?;
                // `longjmp` returns by an indirect jump.
                self.same_marker(path.old, path.new).map(|()| true)
            }
            FlowControl::IndirectBranch => {
                self.targets.jumps.entry(old.ip()).or_insert(0);
                Ok(false)
            }
            FlowControl::Return => Ok(false),
            _ => Ok(true),
        }
    }

    /// The copy differs: it must be one of the known ways to do the same.
    fn replacement(&mut self, path: &Path, old: &Instruction, new: &Instruction) -> Step {
        let pair = self.pair;
        let is_transfer = old.is_call_near_indirect() && path.inlined.is_none() || old.is_jmp_near_indirect();
        // Nothing lives below the stack pointer at a call, or at a jump to a function that the loader names.
        let is_import = || {
            let kind =
                (old.memory_base() == Register::RIP).then(|| pair.old.relocation_at(old.memory_displacement64()));
            matches!(kind, Some(Some(R_X86_64_JUMP_SLOT | R_X86_64_GLOB_DAT)))
        };
        // If reading the operand faults, a landing pad would find the stack pointer moved.
        let may_fault = old.op0_kind() == OpKind::Memory && old.memory_base() != Register::RIP;
        let may_land = matches!(self.new_states.at(new.ip()).handler, Handler::Land { .. });
        let may_push =
            (old.is_call_near_indirect() || path.inlined.is_some() || is_import()) && !(may_fault && may_land);
        let comparison = (is_transfer && !(path.inlined.is_some() && uses_stack(old)))
            .then(|| added::target_comparison(pair, new, old, may_push));
        let Some(Some(comparison)) = comparison else { return self.table_jump(path, old, new).map(|()| false) };
        comparison.steps.iter().try_for_each(|&(at, pushed)| self.added_row(path, at, pushed))?;
        self.makes_progress(new.ip(), &Path { new: comparison.other, ..*path }, old)?;
        let inlined = path.inlined.or(old.is_call_near_indirect().then(|| (old.ip(), old.next_ip())));
        let came_from = path.came_from.filter(|_| old.ip() != path.old).or(Some(path.old));
        for path in [
            Path { old: comparison.target, new: comparison.equal, inlined, came_from, ..*path },
            Path { new: comparison.other, ..*path },
        ] {
            self.changes.push((path, STATUS_FLAGS));
            self.branch(path)?;
        }
        Ok(false)
    }

    fn early_comparison(&mut self, path: &Path, found: &EarlyComparison) -> Result<(), Mismatch> {
        found.added.iter().try_for_each(|&at| self.added_row(path, at, 0))?;
        found.crossed.iter().try_for_each(|&(old, new)| self.same_state(old, new))?;
        let other = Path { old: found.call.ip(), new: found.other, came_from: None, ..*path };
        self.added_row(&other, found.branch, 0)?;
        let inlined = Some((found.call.ip(), found.call.next_ip()));
        [Path { old: found.target, new: found.equal, inlined, ..other }, other].into_iter().try_for_each(|path| {
            self.changes.push((path, STATUS_FLAGS));
            self.branch(path)
        })
    }

    /// Under indirect branch tracking, an indirect branch may land only on `endbr64`.
    fn same_marker(&self, old: u64, new: u64) -> Result<(), Mismatch> {
        let is_marked = |file: &crate::Code, at| file.code_at(at).starts_with(b"\xf3\x0f\x1e\xfa");
        (!is_marked(&self.pair.old, old) || is_marked(&self.pair.new, new)).then_some(()).ok_or(Mismatch::Marker)
    }
}
