//! Turns a function's bytes into blocks, or finds why it must stay as it is.

use super::dispatch::{self, Jumps, Labels, Resolution};
use super::listing::Listing;
use super::liveness::{self, Liveness};
use super::values::{Effect, Effects};
use super::{Condition, Flow, Operand, Register, forward};
use crate::Address;
use crate::error::SkipReason;
use crate::function::{Block, Destination, Dispatch, Exit, Forward, Function, Indirect, Role, Table, TableForm};
use crate::survey::regions::RegionId;
use crate::survey::{Mention, Survey, is_text_or_mask};
use crate::unwind::Unwind;
use iced_x86::{Code, Instruction};
use std::ops::Range;

/// A number in other code seldom equals an address in a function of so few instructions.
const SMALL_FUNCTION: usize = 128;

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
    let described: Vec<_> =
        regions.iter().map(|&region| (survey.regions.range(region), survey.regions[region as usize].frame)).collect();
    let parts = described.iter().map(|part| part.0.clone()).collect();
    let capacity = facts().map(|facts| facts.instructions as usize).sum();
    let mut listing = Listing::decode(survey, parts, survey.regions.range(id).start, capacity)?;
    let unwind = Unwind::read(&survey.frames, &survey.elf, &described)?;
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

    let (effects, mut jumps) = resolve_jumps(survey, &mut listing, &unwind, &labels);
    let live = liveness::analyse(survey, &listing, &effects, &jumps, facts().any(|facts| facts.passes_flags));
    settle_dispatches(&mut listing, &effects, &mut jumps, &live);
    explain_labels(&listing, &jumps, &certain_labels)?;
    jumps.loose.iter().for_each(|&line| listing.mark_entrance(line));
    describe_indirect(&mut listing, &jumps, &live);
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
    Ok(build(id, listing, &jumps, &live, unwind, &forwards))
}

/// Marks the lines that other code and data mention. Returns the labels, and those of them that
/// are certainly not mere numbers.
fn mark_mentions(survey: &Survey, listing: &mut Listing) -> Result<(Labels, Vec<usize>), SkipReason> {
    let mut labels = Labels { lines: Vec::new(), taken: false };
    let mut certain = Vec::new();
    let entry = listing.lines[listing.entry].address;
    for part in listing.parts.clone() {
        for reference in survey.references_into(part).iter().filter(|reference| reference.to != entry) {
            let own = listing.contains(reference.from);
            match (reference.kind, listing.line_at(reference.to)) {
                (Mention::Jump | Mention::ConditionalJump, _) if own => {}
                (Mention::Jump | Mention::ConditionalJump | Mention::Call | Mention::Export, _) => {
                    listing.mark_entrance(listing.require(reference.to)?)
                }
                (Mention::Taken, Some(line)) if !own => listing.mark_entrance(line),
                (Mention::Taken | Mention::Pointer, None) => return Err(SkipReason::LabelIsValue(reference.to)),
                (kind, Some(line)) => {
                    listing.lines[line].targeted = true;
                    let taken = own && matches!(kind, Mention::Taken | Mention::Immediate);
                    labels.taken |= taken;
                    let is_unlikely_by_chance = kind == Mention::Immediate
                        && listing.lines.len() <= SMALL_FUNCTION
                        && !is_text_or_mask(reference.to);
                    certain.extend((taken || is_unlikely_by_chance || kind == Mention::Pointer).then_some(line));
                    labels.lines.extend((taken || matches!(kind, Mention::Pointer | Mention::Number)).then_some(line));
                }
                (_, None) => {}
            }
        }
    }
    labels.lines.dedup();
    Ok((labels, certain))
}

fn resolve_jumps<'a>(
    survey: &Survey<'a>,
    listing: &mut Listing,
    unwind: &Unwind<'a>,
    labels: &Labels,
) -> (Vec<Effect>, Jumps) {
    if !listing.lines.iter().any(|line| line.flow == Flow::IndirectJump) {
        return Default::default();
    }
    let mut factory = Effects::default();
    let effects: Vec<_> = listing.instructions.iter().map(|instruction| factory.of(instruction)).collect();
    let jumps = dispatch::resolve(survey, listing, &effects, unwind, labels);
    (effects, jumps)
}

/// Keeps the resolutions under which no value that the program can see changes.
fn settle_dispatches(listing: &mut Listing, effects: &[Effect], jumps: &mut Jumps, live: &Liveness) {
    for jump in &mut jumps.all {
        let Some(resolution @ Resolution { shape, table, base_value, checked }) = jump.resolution else { continue };
        let found = &jumps.tables[table];
        if is_invisible(listing, effects, &resolution, found.form, found.address, live) {
            listing.lines[shape.load + 1..=shape.jump].iter_mut().for_each(|line| line.glued = true);
            let no_track = has_no_track(&listing.instructions[shape.jump]);
            let can_bypass = shape.jump - shape.load
                == usize::from(shape.into.is_some()) + usize::from(shape.anchor.is_some())
                && !live.before[shape.load].flags();
            let (base, index, into) = (shape.base, shape.index, shape.into);
            listing.site_mut(shape.load).role = Role::Dispatch(Dispatch {
                table: table as u32,
                base,
                base_value,
                index,
                into,
                no_track,
                checked,
                can_bypass,
            });
        } else {
            jump.resolution = None;
            jumps.loose.extend(&found.lines);
        }
    }
    jumps.loose.sort_unstable();
    jumps.loose.dedup();
}

fn is_invisible(
    listing: &Listing,
    effects: &[Effect],
    resolution: &Resolution,
    form: TableForm,
    table: Address,
    live: &Liveness,
) -> bool {
    let (shape, after) = (resolution.shape, live.after_table[resolution.table]);
    let jumped = Register::whole(listing.instructions[shape.jump].op0_register());
    let registers_dead = match (form, shape.into) {
        // Only a `switch` has distances from the table itself, and its targets are never values.
        (TableForm::Distances { anchor }, _) if anchor == table => true,
        (TableForm::Relocated { .. }, None) => {
            let computed_here =
                listing.straight_before(shape.load).any(|line| effects[line].replaced & shape.index.bit() != 0);
            computed_here && !after.any_bit_of(shape.index)
        }
        (TableForm::Relocated { .. }, into) if into == shape.base => false,
        (_, into) => into.into_iter().chain(jumped).all(|register| !after.address_in(register)),
    };
    let sum_sets_live_flags = |(line, _): (usize, Register)| {
        live.before[line + 1].flags() && listing.instructions[line].rflags_modified() != 0
    };
    let flags_change =
        resolution.checked && live.before[shape.load].flags() || shape.anchor.is_some_and(sum_sets_live_flags);
    registers_dead && !flags_change && listing.lines[shape.load + 1..=shape.jump].iter().all(|line| !line.leader)
}

/// A label that no jump of the function can use is there to be compared with.
fn explain_labels(listing: &Listing, jumps: &Jumps, certain: &[usize]) -> Result<(), SkipReason> {
    if certain.is_empty() || jumps.unresolved().next().is_some() {
        return Ok(());
    }
    let mut explained = vec![false; listing.lines.len()];
    for table in &jumps.tables {
        let anchor = if let TableForm::Distances { anchor } = table.form { listing.line_at(anchor) } else { None };
        table.lines.iter().copied().chain(anchor).for_each(|line| explained[line] = true);
    }
    certain
        .iter()
        .find(|&&line| !explained[line])
        .map_or(Ok(()), |&line| Err(SkipReason::LabelIsValue(listing.lines[line].address)))
}

fn describe_indirect(listing: &mut Listing, jumps: &Jumps, live: &Liveness) {
    let mut free_at = None;
    for line in 0..listing.lines.len() {
        let instruction = &listing.instructions[line];
        let is_jump = match instruction.code() {
            Code::Call_rm64 => false,
            Code::Jmp_rm64 if jumps.at(line).is_some_and(|jump| jump.resolution.is_none()) => true,
            _ => continue,
        };
        let Some(operand) = Operand::of(instruction, 0) else { continue };
        let no_track = has_no_track(instruction);
        // A tail call may hand on a register that it never mentions, under conventions such as `preserve_none`.
        let scratch_free = !is_jump
            && !operand.uses(Register::SCRATCH)
            && free_at.get_or_insert_with(|| liveness::scratch_is_free(listing))[line];

        listing.site_mut(line).role = Role::Indirect(Indirect {
            operand,
            is_jump,
            no_track,
            flags_live: live.before[line].flags(),
            scratch_free,
        });
    }
}

/// The lines of each block that can be reached, by address.
fn reachable_blocks(listing: &Listing, jumps: &Jumps) -> Vec<Range<usize>> {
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
        pending.extend(listing.next(last).filter(|_| continues(last) || lines[last].flow == Flow::Branch));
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
    live: &Liveness,
    unwind: Unwind<'a>,
    forwards: &[(Address, usize)],
) -> Function<'a> {
    let spans = reachable_blocks(&listing, jumps);
    let mut block_of = vec![0; listing.lines.len()];
    (0..).zip(&spans).for_each(|(block, span)| block_of[span.start] = block);
    let destination = |line: Option<usize>, address: Address| {
        line.map_or(Destination::Outside(address), |line| Destination::Block(block_of[line]))
    };

    let mut tables = Vec::new();
    let mut table_ids = vec![None; jumps.tables.len()];
    let mut blocks = Vec::with_capacity(spans.len());
    for span in spans {
        let (first, last) = (listing.lines[span.start], listing.lines[span.end - 1]);
        let instruction = &listing.instructions[span.end - 1];
        let next = destination(listing.next(span.end - 1), instruction.next_ip32());
        let taken = destination(last.target.map(|line| line as usize), instruction.near_branch_target() as Address);
        let exit = match (last.flow, jumps.at(span.end - 1).and_then(|jump| jump.resolution)) {
            (Flow::Jump, _) => Exit::Next(taken),
            (Flow::Branch, _) if instruction.is_jcc_short_or_near() => {
                Exit::Branch { condition: Condition(instruction.condition_code() as u8 - 1), taken, next }
            }
            (Flow::Branch, _) => Exit::ShortBranch { taken, next },
            (Flow::Return, _) if instruction.code() == Code::Retnq => Exit::Return,
            (_, Some(resolution)) => Exit::Table(*table_ids[resolution.table].get_or_insert_with(|| {
                let found = &jumps.tables[resolution.table];
                let targets =
                    found.targets.iter().map(|&target| destination(listing.line_at(target), target)).collect();
                tables.push(Table {
                    form: found.form,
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
        });
    }
    let mut sites = listing.sites;
    for site in &mut sites {
        if let Role::Dispatch(dispatch) = &mut site.role {
            dispatch.table = table_ids[dispatch.table as usize].unwrap_or(u32::MAX);
        }
    }
    let forwards = forwards.iter().map(|&(at, line)| Forward { at, to: block_of[line] }).collect();
    let mentions_scratch = listing.instructions.iter().any(liveness::mentions_scratch);
    Function {
        id,
        mentions_scratch,
        entry: block_of[listing.entry],
        parts: listing.parts,
        blocks,
        sites,
        tables,
        unwind,
        forwards,
    }
}
