//! Makes a copy of the program that counts what it does.
//!
//! Both sides of every branch are counted, and all else follows by adding. A spanning tree would
//! need fewer counters but subtracts, which turns the increments that racing threads lose into
//! large counts for code that never ran.

mod handlers;
mod watch;

use crate::assemble::{Fragment, Plan, assemble};
use crate::body::{Body, Edge, End, PieceId};
use crate::chunk::{Area, Assembled, Target};
use crate::error::{Error, Result};
use crate::function::{BlockId, Destination, Exit, Function, Role, Site};
use crate::link::{self, Counting, Image, Program};
use crate::lower::{Lowering, Transformation, add_trampolines};
use crate::origins::Kind;
use crate::select::Selection;
use crate::summary::{Cost, Summary};
use crate::survey::Survey;
use crate::unwind::FrameState;
use crate::x86_64::lift::lift;
use crate::x86_64::runtime::{self, Routine};
use crate::x86_64::{Condition, encode};
use crate::{Address, elf};
use handlers::{Handlers, Setting};
use hotcold_profile::{Blank, Fingerprint, PAGE_BYTES, Probe, RESERVED_WORDS};
use rayon::prelude::*;
use watch::Watch;

/// Larger shares leave one thread with the last of the work.
const FUNCTIONS_PER_TASK: usize = 256;
/// A function's first probe is that of its entry.
const ENTRY_WORD: u32 = 0;

pub struct Instrumented {
    pub image: Image,
    pub profile: Blank,
    pub summary: Summary,
}

/// The program will count in the file at `profile_path`, which the caller creates.
pub fn instrument(input: &[u8], profile_path: &[u8], selection: &Selection) -> Result<Instrumented> {
    instrument_with(input, |_| profile_path.into(), false, selection)
}

/// The program carries its profile, with the names of its functions, and creates it if it is missing.
pub fn instrument_carrying(
    input: &[u8],
    profile_path: impl FnOnce(&Blank) -> Vec<u8>,
    selection: &Selection,
) -> Result<Instrumented> {
    instrument_with(input, profile_path, true, selection)
}

fn instrument_with(
    input: &[u8],
    profile_path: impl FnOnce(&Blank) -> Vec<u8>,
    carries: bool,
    selection: &Selection,
) -> Result<Instrumented> {
    let (survey, fingerprint) = rayon::join(|| Survey::new(input), || Fingerprint::of(input));
    let mut survey = survey?;
    survey.leave_alone(&selection.unproven, crate::SkipReason::FailedCheck);
    let (chosen, excluded) = selection.apply(&survey, survey.functions().collect())?;
    let is_described = link::has_debug_information(&survey.elf);
    let handlers = Handlers::new(&survey);
    let copy = |function| counted_copy(&survey, &function, &handlers, is_described);
    let results: Vec<_> =
        chosen.par_iter().with_max_len(FUNCTIONS_PER_TASK).map(|&id| lift(&survey, id).map(copy)).collect();

    let mut summary = Summary::default();
    excluded.into_iter().for_each(|id| summary.skip(&survey, id, crate::SkipReason::Excluded, Cost::Calls(0)));
    let (mut functions, mut probes) = (vec![Assembled::default()], Vec::new());
    let mut words = u64::from(RESERVED_WORDS);
    for (&id, result) in chosen.iter().zip(results) {
        match result {
            Ok((function, counter)) => {
                functions.push(Assembled { first_word: words as u32, ..function });
                words += u64::from(counter.words);
                probes.push(counter.probes);
            }
            Err(reason) => summary.skip(&survey, id, reason, Cost::Calls(0)),
        }
    }
    if probes.is_empty() {
        return Err(Error::Refused("no function was found that can be copied"));
    }
    let profile = Blank::new(fingerprint, probes.into_iter().flatten());
    if profile.file_bytes >= crate::ADDRESS_LIMIT {
        return Err(Error::Limit("its profile would be larger than 2 GiB"));
    }
    let init = survey.elf.dynamic_value(object::elf::DT_INIT).and_then(elf::to_address);
    let (path, names) = (profile_path(&profile), carries.then(|| crate::fdata::directory(&survey)));
    functions[0] = runtime::assemble(&profile, &path, names.as_deref(), &survey.elf, init.unwrap_or(0));
    summary.add_copies(&survey, &functions[1..]);
    let uncounted = summary.skipped.iter().filter_map(|skipped| survey.function_at(skipped.address)).collect();
    summary.coverage = crate::optimize::coverage::without_counters(&survey, uncounted);
    let counting = Counting {
        bytes: (profile.file_bytes - profile.words_offset) as Address + PAGE_BYTES as Address,
        hooks_init: init.is_some(),
    };
    let program = Program { functions, counting: Some(counting), ..Program::default() };
    let (image, _) = link::link(&survey, &program, &link::DebugOptions::default())?;
    // Freeing the copies takes a while, and nothing needs to wait for it.
    rayon::spawn(move || drop(program));
    Ok(Instrumented { image, profile, summary })
}

fn counted_copy(survey: &Survey, function: &Function, handlers: &Handlers, is_described: bool) -> (Assembled, Counter) {
    let mut out = Lowering::new(&survey.elf, function);
    out.body.keeps_origins = is_described || link::names::may_vary(&survey.elf, function);
    let mut counter = Counter {
        watch: Watch::new(survey, function),
        settings: handlers::settings(survey, function),
        ..Counter::default()
    };
    let mut in_table = vec![false; function.blocks.len()];
    function.tables.iter().flat_map(|table| &table.blocks).for_each(|&block| in_table[block as usize] = true);
    counter.count_entry(&mut out, handlers.may_include(function.address()));
    for (id, block) in (0..).zip(&function.blocks) {
        if id != function.entry && (block.is_entrance || block.is_landing_pad || in_table[id as usize]) {
            let (probe, state) = (Probe::Arrival { at: block.body.start }, out.state_at(block.body.start));
            out.body.arrivals[id as usize] = counter.plan_stub(&mut out, probe, Destination::Block(id), state, true);
        }
    }
    let body = out.run(&mut counter);
    counter.aside.append(&mut counter.watch.aside);
    let mut fragments = [Fragment::new(Area::Hot, 1, counter.order(&body, body.arrivals[function.entry as usize]))];
    let body = add_trampolines(&survey.elf, function, body, &mut fragments);
    (assemble(function, &body, &fragments, &Plan::new(&body, &fragments)), counter)
}

/// A piece that counts and goes on.
struct Stub {
    piece: PieceId,
    word: u32,
    to: Destination,
    state: FrameState,
    /// An indirect branch may land on it.
    is_landing: bool,
}

#[derive(Default)]
struct Counter {
    watch: Watch,
    settings: Vec<(Address, Setting)>,
    probes: Vec<Probe>,
    words: u32,
    unwritten: Vec<Stub>,
    /// The stubs that nothing falls into.
    aside: Vec<PieceId>,
}

impl Counter {
    fn add(&mut self, probe: Probe) -> u32 {
        self.probes.push(probe);
        self.words += probe.words();
        self.words - probe.words()
    }

    fn plan_stub(
        &mut self,
        out: &mut Lowering,
        probe: Probe,
        to: Destination,
        state: FrameState,
        aside: bool,
    ) -> PieceId {
        let (piece, word) = (out.body.reserve(), self.add(probe));
        self.unwritten.push(Stub { piece, word, to, state, is_landing: matches!(probe, Probe::Arrival { .. }) });
        self.aside.extend(aside.then_some(piece));
        piece
    }

    fn count_entry(&mut self, out: &mut Lowering, may_handle_signals: bool) {
        let (entry, at) = (out.function.entry, out.function.address());
        let (word, state) = (self.add(Probe::Entry { at }), out.state_at(at));
        if out.function.forwards.iter().all(|forward| forward.to != entry) {
            self.add(Probe::Unforwarded { at });
        }
        let mut piece = out.body.reserve();
        out.body.arrivals[entry as usize] = piece;
        let stamps = !out.function.block(entry).flags_live_in && out.function.unwind.rows.allows_call(state.row);
        if stamps {
            out.begin_landing(piece, 0, state, at);
            if may_handle_signals {
                encode::call_routine(&mut out.body, Routine::Rescue, Target::WordNumber(word), None, true);
            }
            encode::compare_with_zero(&mut out.body, word);
            let (first_time, again) = out.fork(Condition::EQUAL, 0, 0);
            out.body.begin(first_time, 0, state);
            encode::call_routine(&mut out.body, Routine::FirstRun, Target::WordNumber(word), None, true);
            out.body.end(End::Jump(Edge::to_piece(again, 0)));
            self.aside.push(first_time);
            piece = self.watch.at_entry(out, again, state);
        }
        write_stub(out, &Stub { piece, word, to: Destination::Block(entry), state, is_landing: !stamps });
    }

    /// The input's order, with each stub before its target where that place is free, else at the end.
    fn order(&self, body: &Body, entry: PieceId) -> Vec<PieceId> {
        let mut waiting = vec![false; body.pieces.len()];
        let mut leading = vec![None; body.pieces.len()];
        for &stub in self.aside.iter().rev() {
            waiting[stub as usize] = true;
            if let Some(target) = body.piece(stub).end.edges().next().and_then(Edge::piece) {
                leading[target as usize] = Some(stub);
            }
        }
        let mut order = vec![entry];
        for &piece in
            body.sequence.iter().filter(|&&piece| piece != entry && !waiting[piece as usize]).collect::<Vec<_>>()
        {
            let falls_in = body.piece(order[order.len() - 1]).end.edges().any(|edge| edge.piece() == Some(piece));
            if let Some(stub) = leading[piece as usize].filter(|_| !falls_in) {
                waiting[stub as usize] = false;
                order.push(stub);
            }
            order.push(piece);
        }
        order.extend(self.aside.iter().filter(|&&stub| waiting[stub as usize]));
        order
    }
}

fn write_stub(out: &mut Lowering, stub: &Stub) {
    if stub.is_landing {
        out.begin_landing(stub.piece, 0, stub.state, out.function.address_of(stub.to));
    } else {
        out.body.begin(stub.piece, 0, stub.state);
        if stub.to.block().is_some() {
            out.body.set_origin(Kind::Added, out.function.address_of(stub.to));
        }
    }
    // Code of other functions may expect the flags, as a fragment does.
    if stub.to.block().is_some_and(|block| !out.function.block(block).flags_live_in) {
        encode::increment(&mut out.body, Target::Word(stub.word));
    } else if out.function.unwind.rows.allows_call(stub.state.row) {
        encode::call_routine(&mut out.body, Routine::Count, Target::WordNumber(stub.word), None, true);
    }
    out.body.end(End::Jump(Edge { to: stub.to.target(), count: 0 }));
}

impl Transformation for Counter {
    fn site(&mut self, out: &mut Lowering, site: &Site) -> bool {
        self.watch.before(out, site.at);
        if let Some(&(_, setting)) = self.settings.iter().find(|call| call.0 == site.at)
            && out.function.unwind.rows.allows_call(out.body.state().row)
        {
            let call = |out: &mut Lowering, routine| {
                encode::call_routine(&mut out.body, routine, Target::WordNumber(ENTRY_WORD), None, true)
            };
            if setting == Setting::Action {
                call(out, Routine::BeforeAction);
            }
            out.copy(site.at..site.end());
            call(out, if setting == Setting::Action { Routine::AfterAction } else { Routine::AfterMask });
            return true;
        }
        if let Role::Indirect(indirect) = site.role
            && !indirect.flags_live
            && !(indirect.is_jump && (indirect.operand.uses_stack_pointer() || out.may_throw_from(indirect.operand)))
            && out.function.unwind.rows.allows_call(out.body.state().row)
        {
            let word = self.add(Probe::Indirect { at: site.at });
            encode::call_routine(
                &mut out.body,
                Routine::Record,
                Target::WordNumber(word),
                Some(indirect.operand),
                indirect.is_jump,
            );
        }
        false
    }

    fn edge(&mut self, out: &mut Lowering, from: BlockId, side: usize, to: Destination) -> Edge {
        let block = out.function.block(from);
        if matches!(block.exit, Exit::Next(_)) {
            if !block.last.is_empty() {
                self.watch.before(out, block.last.start);
            }
            return Edge { to: to.target(), count: 0 };
        }
        let (probe, state) =
            (Probe::Edge { from: block.last.start, to: out.function.address_of(to) }, out.body.state());
        Edge { to: Target::Piece(self.plan_stub(out, probe, to, state, side == 1)), count: 0 }
    }

    fn after_block(&mut self, out: &mut Lowering) {
        self.unwritten.drain(..).for_each(|stub| write_stub(out, &stub));
    }
}
