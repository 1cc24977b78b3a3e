//! Turns a function's bytes into blocks, or finds why it must stay as it is.

use super::blocks::{TableCopies, build};
use super::disassembly::Disassembly;
use super::forward;
use super::function::{Function, Indirect, Role, TableId, TableRead};
use super::labels::{doubt_about_unreferenced, explain_labels, mark_references};
use super::liveness::{Analysis, Liveness};
use super::tables::{self, Jumps, Labels, Resolution};
use crate::analysis::{Binary, Facts, RegionId, personality};
use crate::error::SkipReason;
use crate::unwind::Unwind;
use hotcold_isa::{Arch, Effect, Flow, TableForm, TableLoad};
use rustc_hash::{FxHashMap, FxHashSet};

/// How often jumps are resolved anew because some had to be given up. Then all are.
const RESOLUTION_ROUNDS: usize = 4;

/// `id` is the function's own region.
pub fn lift<'a>(binary: &Binary<'a>, id: RegionId) -> Result<Function<'a>, SkipReason> {
    let mut regions: Vec<RegionId> = binary.cold_parts(id).chain([id]).collect();
    regions.sort_unstable();
    // A part that cannot be copied need not hold its function back.
    lift_regions(binary, id, &regions)
        .or_else(|reason| if regions.len() > 1 { lift_regions(binary, id, &[id]) } else { Err(reason) })
}

fn lift_regions<'a>(binary: &Binary<'a>, id: RegionId, regions: &[RegionId]) -> Result<Function<'a>, SkipReason> {
    if let Some(reason) = regions.iter().find_map(|&region| binary.pinned(region)) {
        return Err(reason);
    }
    let facts = || regions.iter().map(|&region| binary.facts[region]);
    let parts = regions.iter().map(|&region| binary.regions.range(region)).collect();
    let passes_flags = facts().any(Facts::passes_flags);
    let capacity = facts().map(|facts| facts.instructions as usize).sum();
    let mut code = Disassembly::decode(binary, parts, binary.regions.range(id).start, capacity)?;
    let unwind = binary.unwind(regions)?;
    let needs_one_lsda = unwind.landing_pads().next().is_some()
        && !unwind.personality.is_some_and(|routine| personality::allows_many_lsdas(binary, routine));
    if needs_one_lsda && regions.len() > 1 {
        return Err(SkipReason::Unwind("the exception tables of its parts must stay apart"));
    }
    for pad in unwind.landing_pads() {
        if code.contains(pad) {
            let line = code.require(pad)?;
            code.mark_target(line);
            code.lines[line].landing_pad = true;
        }
    }
    let (labels, certain_labels) = mark_references(binary, &mut code)?;
    let is_entered_elsewhere =
        code.lines.iter().any(|line| line.entrance) || binary.is_fragment(id) && !binary.facts[id].called;

    let (effects, jumps, live) = resolve_jumps(binary, &mut code, &unwind, &labels, passes_flags);
    explain_labels(&code, &jumps, &certain_labels)?;
    describe_indirect(&mut code, &jumps, &live);
    let tables = describe_table_loads(binary.arch(), &mut code, &effects, &jumps, &live);
    if let Some(line) = code.lines.iter().find(|line| line.glued && line.leader) {
        return Err(SkipReason::InsideInstruction(line.address + 1));
    }

    // A jump keeps the stack, so it cannot land where the frame has another size.
    let blind: Vec<usize> =
        jumps.unresolved().filter(|jump| jump.computed || labels.taken).map(|jump| jump.line).collect();
    let frame_at: Vec<_> = if blind.is_empty() {
        Vec::new()
    } else {
        code.lines.iter().map(|line| unwind.state_at(line.address).row.cfa).collect()
    };
    let entry = code.entry;
    let forwards = forward::choose(binary.elf.abi(), &mut code, |entrance, covered| {
        let known_from_outside = !is_entered_elsewhere || entrance == entry && !binary.is_fragment(id);
        known_from_outside && blind.iter().all(|&jump| frame_at[jump] != frame_at[covered])
    });
    let function =
        Function { needs_one_lsda, passes_flags, ..build(id, code, &jumps, &tables, &live, unwind, &forwards) };
    doubt_about_unreferenced(binary, &function).map_or(Ok(function), Err)
}

/// Resolves the jumps whose tables can be copied without a change that the program could see.
fn resolve_jumps<'a>(
    binary: &Binary<'a>,
    code: &mut Disassembly,
    unwind: &Unwind<'a>,
    labels: &Labels,
    passes_flags: bool,
) -> (Vec<Effect>, Jumps, Liveness) {
    let (mut effects, mut jumps, mut left_alone) = (Vec::new(), Jumps::default(), FxHashSet::default());
    if code.lines.iter().any(|line| line.flow == Flow::IndirectJump) {
        effects = binary.arch().effects().of_all(&code.instructions);
    }
    let mut round = 0;
    loop {
        if !effects.is_empty() {
            jumps = tables::resolve(binary, code, &effects, unwind, labels, &left_alone);
        }
        let needed = if jumps.tables.is_empty() { &[][..] } else { &effects };
        let live = Analysis { binary, code, unwind, effects: needed, jumps: &jumps, passes_flags }.run();
        let is_unfit = |resolution| !can_copy_table(code, &resolution, jumps.tables[resolution.table].form, &live);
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
fn can_copy_table(code: &Disassembly, resolution: &Resolution, form: TableForm, live: &Liveness) -> bool {
    let shape = resolution.shape;
    let sum_sets_live_flags =
        |(line, _): (usize, _)| live.before[line + 1].any_flag() && code.instructions[line].changes_flags();
    let flags_change =
        resolution.checked && live.before[shape.load].any_flag() || shape.anchor.is_some_and(sum_sets_live_flags);
    let loses_base = matches!(form, TableForm::Relocated { .. }) && shape.into == shape.base;
    let is_straight = code.lines[shape.load + 1..=shape.jump].iter().all(|line| !line.leader && !line.probe);
    is_straight && !flags_change && !loses_base
}

fn describe_table_loads(
    arch: Arch,
    code: &mut Disassembly,
    effects: &[Effect],
    jumps: &Jumps,
    live: &Liveness,
) -> TableCopies {
    let (mut tables, mut known) = (TableCopies::default(), FxHashMap::default());
    for Resolution { shape, table, base_value, checked } in jumps.all.iter().filter_map(|jump| jump.resolution) {
        let mut changes =
            arch.table_changes(&code.straight_before(effects, shape.jump), &shape, jumps.tables[table].form);
        changes.retain(|change| live.after_table[table].registers.contains(change.register()));
        let copy = *known.entry((table, changes)).or_insert_with_key(|copy| {
            tables.copies.push(copy.clone());
            tables.copies.len() - 1
        });
        tables.used_by.insert(shape.jump, copy);
        code.lines[shape.load + 1..=shape.jump].iter_mut().for_each(|line| line.glued = true);
        let no_track = code.instructions[shape.jump].has_no_track();
        let can_bypass = shape.jump - shape.load
            == usize::from(shape.into.is_some()) + usize::from(shape.anchor.is_some())
            && !live.before[shape.load].any_flag();
        let load = TableLoad { base: shape.base.zip(Some(base_value)), index: shape.index, into: shape.into, no_track };
        code.site_mut(shape.load).role =
            Role::TableLoad(TableRead { table: TableId::from(copy), load, checked, can_bypass });
    }
    // What a table's base is known to be must not be lost on a path that never runs. So after a call
    // that does not return, the copy leads to the old code, which no forwarding jump may then cover.
    for line in 0..if tables.copies.is_empty() { 0 } else { code.lines.len() } {
        if let Some(next) = code.next(line).filter(|_| code.lines[line].stops) {
            code.mark_target(next);
        }
    }
    tables
}

fn describe_indirect(code: &mut Disassembly, jumps: &Jumps, live: &Liveness) {
    for line in 0..code.lines.len() {
        let instruction = &code.instructions[line];
        let is_jump = match code.lines[line].flow {
            Flow::IndirectCall => false,
            Flow::IndirectJump if jumps.at(line).is_some_and(|jump| jump.resolution.is_none()) => true,
            _ => continue,
        };
        let Some(operand) = instruction.target_operand() else { continue };
        let no_track = instruction.has_no_track();
        let flags_live = live.before[line].any_flag();
        code.site_mut(line).role = Role::Indirect(Indirect { operand, is_jump, no_track, flags_live });
    }
}
