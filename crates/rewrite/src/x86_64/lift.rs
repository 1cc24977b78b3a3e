//! Turns a function's bytes into blocks, or finds why it must stay as it is.

use super::dispatch::{self, Jumps, Labels, Matcher, Resolution};
use super::labels::{doubt_about_unmentioned, explain_labels, mark_mentions};
use super::listing::Listing;
use super::liveness::{Analysis, Liveness};
use super::values::{Effect, Effects};
use super::{Condition, Flow, Operand, forward};
use crate::Address;
use crate::error::SkipReason;
use crate::function::{
    Block, Change, Destination, Dispatch, Exit, Forward, Function, Indirect, Role, Table, TableForm,
};
use crate::survey::regions::RegionId;
use crate::survey::{Facts, Survey, personality};
use crate::unwind::Unwind;
use iced_x86::{Code, Instruction};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// How often jumps are resolved anew because some had to be given up. Then all are.
const RESOLUTION_ROUNDS: usize = 4;

pub fn lift<'a>(survey: &Survey<'a>, id: RegionId) -> Result<Function<'a>, SkipReason> {
    let mut regions: Vec<RegionId> = survey.cold_parts(id).chain([id]).collect();
    regions.sort_unstable();
    // A part that cannot be copied need not hold its function back.
    lift_regions(survey, id, &regions)
        .or_else(|reason| if regions.len() > 1 { lift_regions(survey, id, &[id]) } else { Err(reason) })
}

fn lift_regions<'a>(survey: &Survey<'a>, id: RegionId, regions: &[RegionId]) -> Result<Function<'a>, SkipReason> {
    if let Some(reason) = regions.iter().find_map(|&region| survey.pinned(region)) {
        return Err(reason);
    }
    let facts = || regions.iter().map(|&region| survey.facts[region as usize]);
    let parts = regions.iter().map(|&region| survey.regions.range(region)).collect();
    let passes_flags = facts().any(Facts::passes_flags);
    let capacity = facts().map(|facts| facts.instructions as usize).sum();
    let mut listing = Listing::decode(survey, parts, survey.regions.range(id).start, capacity)?;
    let unwind = survey.unwind(regions)?;
    let needs_one_exception_table = unwind.landing_pads().next().is_some()
        && !unwind.personality.is_some_and(|routine| personality::allows_many_tables(survey, routine));
    if needs_one_exception_table && regions.len() > 1 {
        return Err(SkipReason::Unwind("the exception tables of its parts must stay apart"));
    }
    for pad in unwind.landing_pads() {
        if listing.contains(pad) {
            let line = listing.require(pad)?;
            listing.mark_target(line);
            listing.lines[line].landing_pad = true;
        }
    }
    let (labels, certain_labels) = mark_mentions(survey, &mut listing)?;
    let is_entered_elsewhere =
        listing.lines.iter().any(|line| line.entrance) || survey.is_fragment(id) && !survey.facts[id as usize].called;

    let (effects, jumps, live) = resolve_jumps(survey, &mut listing, &unwind, &labels, passes_flags);
    explain_labels(&listing, &jumps, &certain_labels)?;
    describe_indirect(&mut listing, &jumps, &live);
    let tables = describe_dispatches(&mut listing, &effects, &jumps, &live);
    if let Some(line) = listing.lines.iter().find(|line| line.glued && line.leader) {
        return Err(SkipReason::InsideInstruction(line.address + 1));
    }

    // A jump keeps the stack, so it cannot land where the frame has another size.
    let blind: Vec<usize> =
        jumps.unresolved().filter(|jump| jump.computed || labels.taken).map(|jump| jump.line).collect();
    let frame_at: Vec<_> = if blind.is_empty() {
        Vec::new()
    } else {
        listing.lines.iter().map(|line| unwind.state_at(line.address).row.cfa).collect()
    };
    let entry = listing.entry;
    let forwards = forward::choose(&mut listing, |entrance, covered| {
        let known_from_outside = !is_entered_elsewhere || entrance == entry && !survey.is_fragment(id);
        known_from_outside && blind.iter().all(|&jump| frame_at[jump] != frame_at[covered])
    });
    let function = Function {
        needs_one_exception_table,
        passes_flags,
        ..build(id, listing, &jumps, &tables, &live, unwind, &forwards)
    };
    doubt_about_unmentioned(survey, &function).map_or(Ok(function), Err)
}

/// Resolves the jumps whose tables can be copied without a change that the program could see.
fn resolve_jumps<'a>(
    survey: &Survey<'a>,
    listing: &mut Listing,
    unwind: &Unwind<'a>,
    labels: &Labels,
    passes_flags: bool,
) -> (Vec<Effect>, Jumps, Liveness) {
    let (mut effects, mut jumps, mut left_alone) = (Vec::new(), Jumps::default(), FxHashSet::default());
    if listing.lines.iter().any(|line| line.flow == Flow::IndirectJump) {
        let mut factory = Effects::default();
        effects.extend(listing.instructions.iter().map(|instruction| factory.of(instruction)));
    }
    let mut round = 0;
    loop {
        if !effects.is_empty() {
            jumps = dispatch::resolve(survey, listing, &effects, unwind, labels, &left_alone);
        }
        let needed = if jumps.tables.is_empty() { &[][..] } else { &effects };
        let live = Analysis { survey, listing, unwind, effects: needed, jumps: &jumps, passes_flags }.run();
        let is_unfit = |resolution| !can_copy_table(listing, &resolution, jumps.tables[resolution.table].form, &live);
        let unfit: Vec<_> = jumps.all.iter().filter(|jump| jump.resolution.is_some_and(is_unfit)).collect();
        if unfit.is_empty() {
            return (effects, jumps, live);
        }
        round += 1;
        let given_up = if round < RESOLUTION_ROUNDS { unfit } else { jumps.all.iter().collect() };
        left_alone.extend(given_up.iter().map(|jump| jump.line));
    }
}

/// Registers can be put right at the targets, but not the flags.
fn can_copy_table(listing: &Listing, resolution: &Resolution, form: TableForm, live: &Liveness) -> bool {
    let shape = resolution.shape;
    let sum_sets_live_flags =
        |(line, _): (usize, _)| live.before[line + 1].flags() && listing.instructions[line].rflags_modified() != 0;
    let flags_change =
        resolution.checked && live.before[shape.load].flags() || shape.anchor.is_some_and(sum_sets_live_flags);
    let loses_base = matches!(form, TableForm::Relocated { .. }) && shape.into == shape.base;
    let is_straight = listing.lines[shape.load + 1..=shape.jump].iter().all(|line| !line.leader && !line.probe);
    is_straight && !flags_change && !loses_base
}

/// The copies of tables that the jumps need: one of a found table for each set of changes to undo.
#[derive(Default)]
struct TableCopies {
    copies: Vec<(usize, Vec<Change>)>,
    /// By the line of the jump.
    used_by: FxHashMap<usize, usize>,
}

fn describe_dispatches(listing: &mut Listing, effects: &[Effect], jumps: &Jumps, live: &Liveness) -> TableCopies {
    let (mut tables, mut known) = (TableCopies::default(), FxHashMap::default());
    for Resolution { shape, table, base_value, checked } in jumps.all.iter().filter_map(|jump| jump.resolution) {
        let mut changes = Matcher { listing, effects }.changes(&shape, jumps.tables[table].form);
        changes.retain(|change| live.after_table[table].registers().contains(change.register()));
        let copy = *known.entry((table, changes)).or_insert_with_key(|copy| {
            tables.copies.push(copy.clone());
            tables.copies.len() - 1
        });
        tables.used_by.insert(shape.jump, copy);
        listing.lines[shape.load + 1..=shape.jump].iter_mut().for_each(|line| line.glued = true);
        let no_track = has_no_track(&listing.instructions[shape.jump]);
        let can_bypass = shape.jump - shape.load
            == usize::from(shape.into.is_some()) + usize::from(shape.anchor.is_some())
            && !live.before[shape.load].flags();
        let (base, index, into) = (shape.base, shape.index, shape.into);
        listing.site_mut(shape.load).role = Role::Dispatch(Dispatch {
            table: copy as u32,
            base,
            base_value,
            index,
            into,
            no_track,
            checked,
            can_bypass,
        });
    }
    // What a table's base is known to be must not be lost on a path that never runs. So after a call
    // that does not return, the copy leads to the old code, which no forwarding jump may then cover.
    for line in 0..if tables.copies.is_empty() { 0 } else { listing.lines.len() } {
        if let Some(next) = listing.next(line).filter(|_| listing.lines[line].stops) {
            listing.mark_target(next);
        }
    }
    tables
}

fn describe_indirect(listing: &mut Listing, jumps: &Jumps, live: &Liveness) {
    for line in 0..listing.lines.len() {
        let instruction = &listing.instructions[line];
        let is_jump = match instruction.code() {
            Code::Call_rm64 => false,
            Code::Jmp_rm64 if jumps.at(line).is_some_and(|jump| jump.resolution.is_none()) => true,
            _ => continue,
        };
        let Some(operand) = Operand::of(instruction, 0) else { continue };
        let no_track = has_no_track(instruction);
        let flags_live = live.before[line].flags();
        listing.site_mut(line).role = Role::Indirect(Indirect { operand, is_jump, no_track, flags_live });
    }
}

/// The lines of each block that can be reached, by address.
fn reachable_blocks(listing: &Listing, jumps: &Jumps, ends_at_stops: bool) -> Vec<Range<usize>> {
    let lines = &listing.lines;
    let mut ends = vec![0; lines.len()];
    let mut table_seen = vec![false; jumps.tables.len()];
    let mut pending: Vec<usize> = (0..lines.len())
        .filter(|&line| lines[line].entrance || lines[line].landing_pad)
        .chain([listing.entry])
        .collect();
    while let Some(first) = pending.pop() {
        if ends[first] != 0 {
            continue;
        }
        let continues = |line: usize| matches!(lines[line].flow, Flow::Next | Flow::Call | Flow::IndirectCall);
        let last = (first..lines.len())
            .find(|&line| !continues(line) || !lines[line].joined || lines[line + 1].leader)
            .unwrap_or(first);
        ends[first] = last + 1;
        pending.extend(lines[last].target.map(|target| target as usize));
        let goes_on = continues(last) && !(ends_at_stops && lines[last].stops) || lines[last].flow == Flow::Branch;
        pending.extend(listing.next(last).filter(|_| goes_on));
        if let Some(resolution) = jumps.at(last).and_then(|jump| jump.resolution)
            && !std::mem::replace(&mut table_seen[resolution.table], true)
        {
            pending.extend(&jumps.tables[resolution.table].lines);
        }
    }
    ends.into_iter().enumerate().filter(|&(_, end)| end != 0).map(|(first, end)| first..end).collect()
}

/// `notrack` is encoded as the prefix of the data segment.
fn has_no_track(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == iced_x86::Register::DS
}

fn uses_stack(instruction: &Instruction) -> bool {
    let registers =
        [instruction.op0_register(), instruction.op1_register(), instruction.op2_register(), instruction.memory_base()];
    instruction.is_stack_instruction()
        || registers.iter().any(|register| register.full_register() == iced_x86::Register::RSP)
        || instruction.code() == Code::Syscall
}

fn build<'a>(
    id: RegionId,
    listing: Listing,
    jumps: &Jumps,
    copies: &TableCopies,
    live: &Liveness,
    unwind: Unwind<'a>,
    forwards: &[(Address, usize)],
) -> Function<'a> {
    let ends_at_stops = !copies.copies.is_empty();
    let spans = reachable_blocks(&listing, jumps, ends_at_stops);
    let mut block_of = vec![0; listing.lines.len()];
    (0..).zip(&spans).for_each(|(block, span)| block_of[span.start] = block);
    let destination = |line: Option<usize>, address: Address| {
        line.map_or(Destination::Outside(address), |line| Destination::Block(block_of[line]))
    };

    let mut tables = Vec::new();
    let mut table_ids = vec![None; copies.copies.len()];
    let mut blocks = Vec::with_capacity(spans.len());
    for span in spans {
        let (first, last) = (listing.lines[span.start], listing.lines[span.end - 1]);
        let instruction = &listing.instructions[span.end - 1];
        let next =
            destination(listing.next(span.end - 1).filter(|_| !(ends_at_stops && last.stops)), instruction.next_ip32());
        let taken = destination(last.target.map(|line| line as usize), instruction.near_branch_target() as Address);
        let exit = match (last.flow, copies.used_by.get(&(span.end - 1))) {
            (Flow::Jump, _) => Exit::Next(taken),
            (Flow::Branch, _) if instruction.is_jcc_short_or_near() => {
                Exit::Branch { condition: Condition(instruction.condition_code() as u8 - 1), taken, next }
            }
            (Flow::Branch, _) => Exit::ShortBranch { taken, next },
            (Flow::Return, _) if instruction.code() == Code::Retnq => Exit::Return,
            (_, Some(&copy)) => Exit::Table(*table_ids[copy].get_or_insert_with(|| {
                let (found, changes) = (&jumps.tables[copies.copies[copy].0], copies.copies[copy].1.clone());
                let targets =
                    found.targets.iter().map(|&target| destination(listing.line_at(target), target)).collect();
                tables.push(Table {
                    form: found.form,
                    changes,
                    targets,
                    blocks: found.lines.iter().map(|&line| block_of[line]).collect(),
                });
                tables.len() as u32 - 1
            })),
            (Flow::Return | Flow::IndirectJump | Flow::Trap, _) => Exit::Elsewhere,
            (Flow::Next | Flow::Call | Flow::IndirectCall, _) => Exit::Next(next),
        };
        let has_last = matches!(last.flow, Flow::Jump | Flow::Branch) || matches!(exit, Exit::Return);
        let end = instruction.next_ip32();
        let body_end = (span.start..span.end - usize::from(has_last))
            .rfind(|&line| !listing.is_filler(line))
            .map_or(span.start, |line| line + 1);
        let body = span.start..body_end;
        blocks.push(Block {
            body: first.address
                ..body.clone().last().map_or(first.address, |line| listing.instructions[line].next_ip32()),
            last: if has_last { last.address } else { end }..end,
            exit,
            instructions: (body.len() + usize::from(has_last)) as u32,
            is_entrance: first.entrance || span.start == listing.entry,
            is_landing_pad: first.landing_pad,
            stops: listing.lines[body.clone()].iter().any(|line| line.stops),
            uses_stack: listing.instructions[body].iter().any(uses_stack),
            flags_live_in: live.before[span.start].flags(),
            registers_live_in: live.before[span.start].registers(),
            inherits_proof: first.inherits_proof,
        });
    }
    let mut sites = listing.sites;
    for site in &mut sites {
        if let Role::Dispatch(dispatch) = &mut site.role {
            dispatch.table = table_ids[dispatch.table as usize].unwrap_or(u32::MAX);
        }
    }
    let forwards = forwards.iter().map(|&(at, line)| Forward { at, to: block_of[line] }).collect();
    let labels = jumps.loose.iter().map(|&line| listing.lines[line].address).collect();
    Function {
        id,
        labels,
        needs_one_exception_table: false,
        passes_flags: false,
        entry: block_of[listing.entry],
        parts: listing.parts,
        blocks,
        sites,
        tables,
        unwind,
        forwards,
    }
}
