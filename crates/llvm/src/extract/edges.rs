//! Putting blocks on the edges that cross a region's border.
//!
//! Afterwards each entry has one predecessor outside, its stub, and each exit is a stub inside that
//! only branches. No unwind edge crosses: both sides get their own copy of a shared landing pad.

use hotcold_ir::{Block, Builder, Function, Instruction, Opcode, Value};
use rustc_hash::FxHashMap;

use super::request::{Request, sides};
use crate::shim;
use crate::size;

const MOST_SHARING_PHIS: usize = 3;

/// The region of a block, by its position; `None` for what stays in the parent.
type Side = Option<usize>;

/// A block that ends the function abnormally, and costs no more to copy than to exit to.
pub fn is_small_dead_end(block: Block) -> bool {
    const SMALL: i64 = 16;
    matches!(block.terminator().opcode(), Opcode::LLVMUnreachable | Opcode::LLVMResume)
        && size::of_block(block) <= SMALL
}

pub fn isolate(parent: Function, requests: &mut [Request], is_copied: impl Fn(Block) -> bool) {
    let mut sides = sides(requests);
    let original: Vec<Block> = parent.blocks().collect();
    let copied: Vec<bool> = original.iter().map(|&block| !sides.contains_key(&block) && is_copied(block)).collect();
    for (&block, copied) in original.iter().zip(copied) {
        let own = sides.get(&block).copied();
        let side_of = |source: Block| sides.get(&source).copied();
        if block.predecessors().all(|source| side_of(source) == own) {
            continue;
        }
        let splits_pad = !copied && block.landing_pad().is_some();
        let group = |source| Some(side_of(source)).filter(|&side| splits_pad || (side.is_some() && side != own));
        for (side, stub) in insert_stubs::<Side>(block, group, copied) {
            sides.extend(side.map(|side| (stub, side)));
        }
    }
    for &block in &original {
        let Some(&own) = sides.get(&block) else {
            continue;
        };
        insert_stubs(block, |source| (sides.get(&source) != Some(&own)).then_some(()), false);
        if block.returns() {
            let rest = parent.append_block();
            Builder::at_end(rest).copy(block.terminator());
            Builder::replace_terminator(block, |builder| builder.jump(rest));
        }
    }
    shim::remove_dead_blocks(parent);
    requests.iter_mut().for_each(|request| request.blocks.clear());
    for block in parent.blocks() {
        if let Some(&side) = sides.get(&block) {
            requests[side].blocks.push(block);
        }
    }
}

/// Gives each group of predecessors a stub, which branches to `block` or, if `copy`, does its work.
///
/// Unless it is copied, a landing pad moves into the stubs, so all its predecessors need a group.
fn insert_stubs<Group: Copy + Eq + std::hash::Hash>(
    block: Block,
    group: impl Fn(Block) -> Option<Group>,
    copy: bool,
) -> Vec<(Group, Block)> {
    let mut stubs = Vec::new();
    let mut numbers = FxHashMap::default();
    for group in block.predecessors().filter_map(&group) {
        numbers.entry(group).or_insert_with(|| {
            stubs.push((group, block.new_before()));
            stubs.len() - 1
        });
    }
    if stubs.is_empty() {
        return stubs;
    }
    let number = |source| group(source).map(|group| numbers[&group]);
    block.redirect_predecessors(|source| number(source).map(|number| stubs[number].1));

    // Where many regions exit to one block, each gets a relay outside it, with phis of its own.
    // Otherwise every extraction would have to search the long phis of `block`.
    let relayed = !copy && block.landing_pad().is_none() && stubs.len() > MOST_SHARING_PHIS;
    let relays: Vec<Option<Block>> = stubs.iter().map(|_| relayed.then(|| block.new_before())).collect();
    let mut renamed: Vec<FxHashMap<Value, Value>> = vec![FxHashMap::default(); stubs.len()];
    for phi in block.phis().collect::<Vec<_>>() {
        let (mut direct, mut grouped) = (Vec::new(), vec![Vec::new(); stubs.len()]);
        for (value, source) in phi.incoming() {
            number(source).map_or(&mut direct, |number| &mut grouped[number]).push((value, source));
        }
        let join = |((incoming, &(_, stub)), relay): ((&Vec<_>, &(Group, Block)), &Option<Block>)| {
            let value = join_values(stub, incoming);
            match *relay {
                Some(relay) => (Builder::at_end(relay).phi(phi.ty(), &[(value, stub)]).value(), relay),
                None => (value, stub),
            }
        };
        let joined: Vec<(Value, Block)> = grouped.iter().zip(&stubs).zip(&relays).map(join).collect();
        if !copy {
            direct.extend(&joined);
        }
        let rebuilt = Builder::at_start(block).phi(phi.ty(), &direct).value();
        phi.replace_uses(rebuilt);
        phi.erase();
        for (names, (value, _)) in renamed.iter_mut().zip(joined) {
            names.insert(rebuilt, value);
        }
    }

    if copy {
        for (names, &(_, stub)) in renamed.iter_mut().zip(&stubs) {
            let builder = Builder::at_end(stub);
            for original in block.body() {
                let copy = builder.copy(original);
                copy.map_operands(|_, operand| names.get(&operand).copied());
                names.insert(original.value(), copy.value());
            }
        }
        return stubs;
    }
    if let Some(pad) = block.landing_pad() {
        replace_pad(pad, stubs.iter().map(|&(_, stub)| stub));
    }
    for (&(_, stub), relay) in stubs.iter().zip(relays) {
        Builder::at_end(stub).jump(relay.unwrap_or(block));
        if let Some(relay) = relay {
            Builder::at_end(relay).jump(block);
        }
    }
    stubs
}

fn join_values(stub: Block, incoming: &[(Value, Block)]) -> Value {
    let first = incoming[0].0;
    match incoming.iter().all(|&(value, _)| value == first) {
        true => first,
        false => Builder::at_end(stub).phi(first.ty(), incoming).value(),
    }
}

fn replace_pad(pad: Instruction, stubs: impl Iterator<Item = Block>) {
    let copies: Vec<(Value, Block)> = stubs.map(|stub| (Builder::at_end(stub).copy(pad).value(), stub)).collect();
    pad.replace_uses(Builder::at_start(pad.block()).phi(pad.ty(), &copies).value());
    pad.erase();
}
