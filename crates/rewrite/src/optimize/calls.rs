//! Makes hot calls and indirect jumps cheaper: past the PLT, direct instead of indirect, or inlined.

use super::inline::{Inlinable, TailCall};
use super::{Context, Hot};
use crate::Address;
use crate::body::{Edge, End, PieceId};
use crate::chunk::Target;
use crate::function::{BlockId, Destination, Indirect, Role, Site};
use crate::lower::{Lowering, Transformation};
use crate::origins::Kind;
use crate::summary::Calls;
use crate::survey::within;
use crate::unwind::FrameState;
use crate::x86_64::lender::{self, Lender};
use crate::x86_64::{Condition, Operand, encode};
use hotcold_profile::TARGET_SLOTS;
use std::ops::Range;

/// A function that an indirect call or jump reaches, and how often.
type Candidate = (Address, u64);

/// How many functions that end by calling one another are inlined in a row.
const INLINE_DEPTH: u32 = 3;
/// A target is promoted if it has one in so many of the calls that are left, and a case if it has one in so many jumps.
const CALLS_PER_HIT: u64 = 5;
const JUMPS_PER_HIT: u64 = 2;
/// What a comparison and a direct call add to the hot path.
const COMPARISON_BYTES: u64 = 8;

pub struct CallOptimizer<'c, 'a> {
    context: &'c Context<'c, 'a>,
    hot: &'c Hot<'a>,
    /// Jumps through PLT slots that wait for their block to end.
    tail_calls: Vec<(PieceId, Address, u64, FrameState)>,
    /// The call or jump that is being replaced.
    site: Range<Address>,
    /// Set while the last instructions before it are still to be copied.
    lender: Option<Lender>,
    /// Calls that stay indirect, for the order of functions.
    pub indirect: Vec<(PieceId, Candidate)>,
    pub calls: Calls,
    pub inlined: Vec<Candidate>,
    pub bouncing_in_part: u128,
}

impl<'c, 'a> CallOptimizer<'c, 'a> {
    pub fn new(context: &'c Context<'c, 'a>, hot: &'c Hot<'a>) -> Self {
        Self {
            context,
            hot,
            tail_calls: Vec::new(),
            site: 0..0,
            lender: None,
            indirect: Vec::new(),
            calls: Calls::default(),
            inlined: Vec::new(),
            bouncing_in_part: 0,
        }
    }

    fn plt_slot(&self, target: Address, count: u64) -> Option<Address> {
        (self.context.options.levers.bypass_plt && count > 0).then(|| self.context.survey.plt_slot(target)).flatten()
    }

    fn inlines(&self, callee: Address, count: u64) -> Option<(&'c Hot<'a>, &'c Inlinable)> {
        let callee = self.context.lifted(callee).filter(|callee| callee.function.id != self.hot.function.id)?;
        let part = callee.inlinable.as_ref().filter(|_| self.hot.function.unwind.described)?;
        // What is no larger than the call is always worth it; else the calls saved must pay for the bytes.
        let growth = u64::from(part.bytes.saturating_sub(encode::JUMP_BYTES));
        (count > 0 && count * part.finished_per_mille / 1000 >= growth.saturating_mul(self.context.count_per_byte))
            .then_some((callee, part))
    }

    /// Whether a target with `hits` is worth a comparison, where it needs at least `least`.
    fn is_usual(&self, hits: u64, least: u64) -> bool {
        hits >= least && hits / COMPARISON_BYTES >= self.context.count_per_byte
    }

    /// Writes a call within `depth` inlined callees.
    fn call(&mut self, out: &mut Lowering, callee: Address, count: u64, depth: u32) {
        out.body.set_origin(Kind::Replaced, self.site.start);
        if let Some(slot) = self.plt_slot(callee, count) {
            return self.through_slot(out, slot, false, depth);
        }
        match self.inlines(callee, count).filter(|_| depth < INLINE_DEPTH) {
            Some((callee, part)) => {
                self.calls.inlined += if depth == 0 { u128::from(count) } else { 0 };
                self.inlined.push((callee.function.address(), count));
                part.write(out, callee, self.site.clone(), count, |out, tail, count| {
                    self.tail_call(out, callee, tail, count, depth + 1)
                });
            }
            None => encode::call(&mut out.body, Target::Code(callee)),
        }
        out.body.set_origin(Kind::Added, self.site.end);
    }

    /// Calls what an inlined callee would have jumped to.
    fn tail_call(&mut self, out: &mut Lowering, callee: &Hot, tail: TailCall, count: u64, depth: u32) {
        match tail {
            TailCall::Rest(block) => encode::call(&mut out.body, Target::Code(block)),
            TailCall::Direct(next) => self.call(out, next, count, depth),
            TailCall::Indirect(at, jump) => {
                // This caller is taken to have its share of each target.
                let runs = callee.function.block_containing(at).map_or(0, |block| callee.counts.blocks[block as usize]);
                let share =
                    |hits: u64| (u128::from(hits.min(runs)) * u128::from(count) / u128::from(runs.max(1))) as u64;
                let candidates = self.recorded(at).map(|(target, hits)| (target, share(hits))).collect();
                let call = Indirect { is_jump: false, ..jump };
                self.promote(out, call, candidates, depth, |out| encode::indirect(&mut out.body, jump.operand, false));
            }
        }
    }

    /// The targets of the indirect call or jump at an address.
    fn recorded(&self, at: Address) -> impl Iterator<Item = Candidate> + use<'c> {
        let all = self.context.profile.map_or(&[][..], |profile| &profile.indirect);
        within(all, at..at + 1, |call| call.from).iter().map(|call| (call.to, call.count))
    }

    /// Compares the operand with each likely target, and ends with `otherwise`.
    fn promote(
        &mut self,
        out: &mut Lowering,
        indirect: Indirect,
        mut candidates: Vec<Candidate>,
        depth: u32,
        otherwise: impl FnOnce(&mut Lowering),
    ) {
        let (context, state, count) = (self.context, out.body.state(), out.body.open_piece().count);
        let position_independent = context.survey.elf.position_independent;
        // Nothing lives below the stack pointer at a call, or at a jump to a function that the loader names.
        let calls = !indirect.is_jump
            || matches!(indirect.operand, Operand::Slot(slot) if context.survey.relocations.slots.contains_key(&slot));
        let can_push =
            calls && self.hot.function.unwind.rows.allows_call(state.row) && !out.may_throw_from(indirect.operand);
        let is_wanted = context.options.levers.promote_indirect && !indirect.flags_live;
        candidates.retain(|&(target, _)| {
            context.lifted(target).map(|callee| &callee.function).is_some_and(|callee| {
                !callee.block(callee.entry).flags_live_in && (callee.id != self.hot.function.id || !indirect.is_jump)
            })
        });
        candidates.sort_by_key(|&(target, count)| (std::cmp::Reverse(count), target));
        let (mut left, mut after) = (count, None);
        for (rank, (target, hits)) in (0..).zip(candidates) {
            let hits = hits.min(left);
            let bounces = context.bounces(target);
            // The processor predicts an indirect call well, so only a saved bounce or inlining pays.
            let inlines = || !indirect.is_jump && self.inlines(target, hits).is_some();

            let allowed =
                is_wanted && rank < TARGET_SLOTS && (!position_independent || can_push || self.lender.is_some());
            if !(allowed && self.is_usual(hits, left / CALLS_PER_HIT) && (bounces || inlines())) {
                self.calls.bouncing += if bounces { u128::from(hits) } else { 0 };
                self.indirect.push((out.body.open_id(), (target, hits)));
                continue;
            }
            self.calls.promoted += u128::from(hits);
            left -= hits;
            match self.lender.take() {
                Some(lender) => self.compare_early(out, &lender, indirect.operand, target),
                None => encode::compare_with_function(&mut out.body, indirect.operand, target, position_independent),
            }
            let (hit, miss) = out.fork(Condition::EQUAL, hits, left);
            out.body.begin(hit, hits, state);
            let next = if indirect.is_jump {
                Target::Code(target)
            } else {
                self.call(out, target, hits, depth);
                Target::Piece(*after.get_or_insert_with(|| out.body.reserve()))
            };
            out.body.end(End::Jump(Edge { to: next, count: hits }));
            out.body.begin(miss, left, state);
            out.body.set_origin(Kind::Replaced, self.site.start);
        }
        if let Some(unused) = self.lender.take() {
            out.copy(unused.crossed[0].0.start..self.site.start);
            out.body.set_origin(Kind::Replaced, self.site.start);
        }
        otherwise(out);
        out.body.set_origin(Kind::Added, self.site.end);
        if let Some(after) = after {
            out.body.end(End::Jump(Edge::to_piece(after, left)));
            out.body.begin(after, count, state);
        }
    }

    fn compare_early(&self, out: &mut Lowering, lender: &Lender, operand: Operand, target: Address) {
        encode::compare_by_register(&mut out.body, operand, target, lender.register);
        for (range, cleared) in &lender.crossed {
            out.body.set_origin(Kind::Replaced, range.start);
            match *cleared {
                Some(register) => encode::clear(&mut out.body, register),
                None => out.copy(range.clone()),
            }
        }
        out.body.set_origin(Kind::Replaced, self.site.start);
    }

    /// Does what the PLT entry would. The slot still decides, so interposition and lazy binding work.
    fn through_slot(&mut self, out: &mut Lowering, slot: Address, is_jump: bool, depth: u32) {
        let (operand, count) = (Operand::Slot(slot), out.body.open_piece().count);
        self.calls.past_plt += u128::from(count);
        let own = self.context.survey.own_definition(slot).map(|function| (function, count));
        let indirect = Indirect { operand, is_jump, no_track: false, flags_live: false };
        self.promote(out, indirect, own.into_iter().collect(), depth, |out| {
            encode::indirect(&mut out.body, operand, is_jump)
        });
    }
}

impl Transformation for CallOptimizer<'_, '_> {
    fn count(&self, block: BlockId) -> u64 {
        self.hot.counts.blocks[block as usize]
    }

    fn arrivals(&self, block: BlockId) -> u64 {
        self.hot.counts.arrivals[block as usize]
    }

    fn holds_back(&mut self, out: &Lowering, before: Range<Address>, site: &Site) -> Address {
        let (survey, count) = (self.context.survey, out.body.piece(out.body.open_id()).count);
        let operand = match site.role {
            _ if count == 0 || !survey.elf.position_independent => None,
            Role::Call(target) => {
                self.plt_slot(target, count).filter(|&slot| survey.own_definition(slot).is_some()).map(Operand::Slot)
            }
            Role::Indirect(call) if !call.is_jump && self.recorded(site.at).next().is_some() => Some(call.operand),
            _ => None,
        };
        let state = out.state_at(site.at);
        let has_one_state = |lender: &Lender| {
            out.function.unwind.states_in(lender.crossed[0].0.start..site.at).all(|other| other.1 == state)
        };
        self.lender = operand
            .and_then(|operand| lender::find(survey.elf.bytes(before.clone()), before.start, operand))
            .filter(has_one_state);
        self.lender.as_ref().map_or(before.end, |lender| lender.crossed[0].0.start)
    }

    fn site(&mut self, out: &mut Lowering, site: &Site) -> bool {
        let count = out.body.open_piece().count;
        self.calls.total += if matches!(site.role, Role::Protect) { 0 } else { u128::from(count) };
        self.site = site.at..site.end();
        match site.role {
            Role::Call(target) if self.plt_slot(target, count).is_some() || self.inlines(target, count).is_some() => {
                self.call(out, target, count, 0)
            }
            Role::Indirect(indirect) if count > 0 => {
                let bouncing = self.calls.bouncing;
                self.promote(out, indirect, self.recorded(site.at).collect(), 0, |out| out.copy(site.at..site.end()));
                let part = self.hot.inlinable.as_ref().zip(self.hot.function.block_containing(site.at));
                if part.is_some_and(|(part, block)| part.contains(block)) {
                    self.bouncing_in_part += self.calls.bouncing - bouncing;
                }
            }
            _ => return false,
        }
        true
    }

    fn edge(&mut self, out: &mut Lowering, from: BlockId, side: usize, to: Destination) -> Edge {
        let count = self.hot.counts.edges[from as usize][side];
        if let Destination::Outside(target) = to
            && let Some(slot) = self.plt_slot(target, count)
        {
            let piece = out.body.reserve();
            self.calls.total += u128::from(count);
            self.site = self.hot.function.block(from).last.clone();
            self.tail_calls.push((piece, slot, count, out.body.state()));
            return Edge::to_piece(piece, count);
        }
        Edge { to: to.target(), count }
    }

    fn likely_case(&self, from: BlockId, table: u32) -> Option<(u32, u64)> {
        let (table, counts) = (&self.hot.function.tables[table as usize], &self.hot.counts);
        let runs =
            Some(counts.blocks[from as usize]).filter(|&runs| runs > 0 && self.context.options.levers.promote_cases)?;
        let arrivals = |block: &BlockId| counts.arrivals[*block as usize];
        let to = *table.blocks.iter().max_by_key(|block| arrivals(block))?;
        // The profile does not tell a table's jumps apart, so this one must account for all arrivals.
        let is_alone = table.blocks.iter().map(arrivals).fold(0, u64::saturating_add) <= runs;
        let mut indices = (0..).zip(&table.targets).filter(|(_, target)| target.block() == Some(to));
        let (index, hits) = (indices.next()?.0, arrivals(&to));
        (is_alone && indices.next().is_none() && self.is_usual(hits, runs / JUMPS_PER_HIT)).then_some((index, hits))
    }

    fn after_block(&mut self, out: &mut Lowering) {
        for (piece, slot, count, state) in std::mem::take(&mut self.tail_calls) {
            out.body.begin(piece, count, state);
            out.body.set_origin(Kind::Replaced, self.site.start);
            self.through_slot(out, slot, true, 0);
            out.body.end(End::Stop);
        }
    }
}
