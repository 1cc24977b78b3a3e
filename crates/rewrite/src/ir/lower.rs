//! Makes the first form of a copy, which is the original's blocks and nothing else.

use super::body::{Body, End, Ending};
use super::builder::Builder;
use super::instruction::{Call, Callee, Edge, NewBlockId, Op, Targets};
use hotcold_binary::cfg::{Block, BlockId, Destination, Exit, Function, Role, Site};
use hotcold_binary::elf::Elf;
use hotcold_counts::Counts;
use hotcold_ids::{InputAddr, Table};
use hotcold_isa::Operation;
use hotcold_profile::origins::OriginKind;
use std::ops::Range;

pub fn lower<'f>(elf: &'f Elf<'f>, function: &'f Function<'f>, counts: Option<&Counts>) -> Body<'f> {
    // Instrumenting adds about two blocks for each, and optimizing fewer.
    let room = function.blocks.len() * if counts.is_some() { 2 } else { 3 } + 4;
    let mut body = Body {
        elf,
        function,
        blocks: Table::with_capacity(room),
        instructions: Vec::with_capacity(room + 2 * function.sites.len()),
        sequence: Vec::with_capacity(function.blocks.len()),
        tables: Table::new(),
        arrivals: function.block_ids().map(NewBlockId::from).collect(),
        entrances: function.block_ids().filter(|&block| function.block(block).is_entrance).collect(),
    };
    let mut out = body.builder();
    function.block_ids().for_each(|_| _ = out.reserve());
    let ids = function.block_ids();
    for id in ids.clone().filter(|&id| id >= function.entry).chain(ids.take_while(|&id| id < function.entry)) {
        let (count, edges) = counts.map_or((0, [0; 2]), |counts| (counts.blocks[id], counts.edges[id]));
        lower_block(&mut out, id, count, edges);
    }
    body
}

fn lower_block(out: &mut Builder, id: BlockId, count: u64, [next_count, taken_count]: [u64; 2]) {
    let function = out.body.function;
    let block = function.block(id);
    out.begin(id.into(), count, function.unwind.state_at(block.body.start));
    let mut rest = block.body.clone();
    for site in function.sites_in(block.body.clone()).iter().filter(|site| !matches!(site.role, Role::Plain)) {
        copy_run(out, block, rest.start..site.at);
        out.state = function.unwind.state_at(site.at);
        lower_site(out, block, site);
        rest.start = site.end();
    }
    copy_run(out, block, rest);

    // A jump that the input lacks runs in the state of its target.
    out.state = function.unwind.state_at(block.last.start);
    let (kind, old) = exit_origin(function, block);
    out.set_origin(kind, old);
    let edge = |to: Destination, count| Edge { to: to.into(), count };
    let end = match block.exit {
        Exit::Next(next) => End::Jump(edge(next, next_count)),
        Exit::Branch { condition, taken, next } => {
            End::Branch { condition, taken: edge(taken, taken_count), next: edge(next, next_count) }
        }
        Exit::ShortBranch { taken, next } => {
            out.write(Op::ShortBranch(block.last.clone(), edge(taken, taken_count)));
            End::Jump(edge(next, next_count))
        }
        Exit::Return | Exit::Table(_) | Exit::Elsewhere => {
            out.copy(block.last.clone(), function);
            End::Stop
        }
    };
    out.end_as(end, Ending { origin: out.origin, state: out.state, exit_of: Some(id) });
}

fn copy_run(out: &mut Builder, block: &Block, run: Range<InputAddr>) {
    if !run.is_empty() {
        if run.start != block.body.start {
            out.state = out.body.function.unwind.state_at(run.start);
        }
        out.copy(run, out.body.function);
    }
}

fn lower_site<'f>(out: &mut Builder<'_, 'f>, block: &Block, site: &'f Site) {
    let range = site.at..site.end();
    let call = |callee| Op::Call(Call { callee, site: range.clone(), is_original: true, depth: 0 });
    match site.role {
        Role::TableLoad(_) | Role::TraceProbe => out.write(Op::Site(site)),
        Role::Indirect(jump) if jump.is_jump => out.write(call(Callee::Indirect(jump, Targets::Recorded))),
        // `longjmp` returns by an indirect jump, so a marker has to stay right behind its call. No pass may touch that.
        _ if out.is_marked(range.end) => {
            out.copy(range.clone(), out.body.function);
            if range.end == block.body.end {
                out.add(Operation::LandingMarker);
            }
        }
        Role::Call(callee) => out.write(call(Callee::Direct(callee))),
        Role::Indirect(indirect) => out.write(call(Callee::Indirect(indirect, Targets::Recorded))),
        Role::Plain | Role::Protect => out.write(Op::Site(site)),
    }
}

/// What the jumps at the end of a block's copy stand for.
pub fn exit_origin(function: &Function, block: &Block) -> (OriginKind, InputAddr) {
    match block.exit {
        _ if !block.last.is_empty() => (OriginKind::Replaced, block.last.start),
        Exit::Next(Destination::Block(next)) => (OriginKind::Added, function.block(next).body.start),
        _ => (OriginKind::Added, block.last.start),
    }
}
