//! Lets a long-running loop leave quick code.
//!
//! Quick code counts rounds at every loop header, and now and then asks the runtime for a
//! continuation: an optimized copy of the function that starts at this header. The quick frame
//! stays on the stack with its variables, and returns what the continuation returns.
//!
//! Each value that some continuation needs is stored in a hand-over area when it is computed. So
//! the extra code grows with the number of values, and not with that times the number of loops.

use std::ffi::CStr;

use hotcold_flow::Node;
use hotcold_flow::dominators::{Dominators, reverse_postorder};
use hotcold_flow::loops::Loops as Nest;
use rustc_hash::{FxHashMap, FxHashSet};

use super::extract::Unit;
use super::{Cfg, move_blocks};
use crate::llvm::{Block, Builder, FUNCTION, Kind, Layout, Opcode, Predicate, TailCall, TypeKind, Value};

/// The alignment of values in the hand-over area.
const WORD: u32 = 8;

/// Intrinsics that would see the wrong frame in a continuation.
const FRAME_BOUND: [&str; 9] = [
    "llvm.va_start",
    "llvm.returnaddress",
    "llvm.addressofreturnaddress",
    "llvm.frameaddress",
    "llvm.stackrestore",
    "llvm.localescape",
    "llvm.eh.sjlj",
    "llvm.eh.dwarf",
    "llvm.eh.return",
];

/// Gives the number of a caught type, which each body chooses for itself.
const TYPE_ID: &str = "llvm.eh.typeid.for";

/// The passes that finish a continuation.
pub const CLEANUP: &CStr = c"function(unreachableblockelim,mem2reg)";

/// A loop header, and the values from elsewhere that are needed from there on.
struct Point {
    header: Node,
    live: Vec<Value>,
}

pub struct Loops {
    cfg: Cfg,
    points: Vec<Point>,
}

impl Loops {
    /// `None` if the function has a loop that cannot be left.
    pub fn find(unit: &Unit) -> Option<Self> {
        let function = unit.function;
        let cfg = Cfg::new(function);
        let mut position = vec![u32::MAX; cfg.blocks.len()];
        for (place, block) in (0..).zip(reverse_postorder(&cfg.graph)) {
            position[block as usize] = place;
        }
        // Every cycle has an edge against the order, also one with several entries.
        let is_header = |&block: &Node| {
            let later = position[block as usize]..u32::MAX;
            cfg.graph.predecessors(block).iter().any(|&from| later.contains(&position[from as usize]))
        };
        let mut headers: Vec<Node> = cfg.graph.nodes().filter(is_header).collect();
        if function.has_personality() && !headers.is_empty() {
            let is_unwinding = unwinding_blocks(&cfg);
            headers.retain(|&header| !is_unwinding[header as usize]);
        }
        let points = headers.into_iter().map(|header| Point { header, live: Vec::new() }).collect();
        let mut loops = Self { cfg, points };
        if loops.points.is_empty() {
            return Some(loops);
        }
        if function.instructions().any(is_frame_bound) {
            return None;
        }
        sink_field_addresses(unit);
        let mut phis = loops.points.iter().flat_map(|point| loops.cfg.blocks[point.header as usize].phis());
        let has_plain_phis = phis.all(|phi| loops.can_hand_over(phi));
        (has_plain_phis && loops.find_live_values(function)).then_some(loops)
    }

    /// Walks back from each use to its definition. Fails if a live value cannot be handed over.
    fn find_live_values(&mut self, function: Value) -> bool {
        let Cfg { blocks, numbers, graph } = &self.cfg;
        let mut point_at = vec![None; blocks.len()];
        for (index, point) in self.points.iter().enumerate() {
            point_at[point.header as usize] = Some(index);
        }
        let defined = (0..).zip(blocks).flat_map(|(at, block)| block.instructions().map(move |v| (at, v)));
        let mut visited_for = vec![None; blocks.len()];
        let mut pending = Vec::new();
        for (home, value) in function.parameters().map(|value| (0, value)).chain(defined) {
            for (user, index) in value.uses().filter(|(user, _)| !is_lifetime_marker(*user)) {
                let block = reading_block(user, index);
                if block != blocks[home as usize] {
                    pending.push(numbers[&block]);
                }
            }
            while let Some(block) = pending.pop() {
                if block == home || visited_for[block as usize].replace(value) == Some(value) {
                    continue;
                }
                pending.extend(graph.predecessors(block));
                if let Some(index) = point_at[block as usize] {
                    if !self.can_hand_over(value) {
                        return false;
                    }
                    self.points[index].live.push(value);
                }
            }
        }
        true
    }

    fn can_hand_over(&self, value: Value) -> bool {
        let is_plain_result = || match value.opcode() {
            Opcode::LLVMInvoke => self.cfg.graph.predecessors(self.cfg.numbers[&value.successor(0)]).len() == 1,
            opcode => opcode != Opcode::LLVMCallBr && !calls_intrinsic(value, TYPE_ID),
        };
        value.ty().is_sized()
            && value.ty().kind() != TypeKind::LLVMX86_AMXTypeKind
            && (is_argument(value) || is_plain_result())
    }

    /// Gives each value that some continuation needs its offset in the hand-over area. Also returns
    /// the size of that.
    fn offsets(&self, layout: Layout) -> (Vec<(Value, u64)>, u64) {
        let (mut seen, mut size) = (FxHashSet::default(), 0);
        let needed = self.points.iter().flat_map(|point| {
            let phis = self.cfg.blocks[point.header as usize].phis();
            phis.chain(point.live.iter().copied())
        });
        let offsets = needed.filter(|&value| seen.insert(value)).map(|value| {
            let next = size + layout.size(value.ty()).next_multiple_of(WORD.into());
            (value, std::mem::replace(&mut size, next))
        });
        (offsets.collect(), size)
    }

    /// Makes each loop count its rounds and poll for a continuation.
    pub fn instrument(&self, unit: &Unit, id: Node, rounds: u32) {
        if self.points.is_empty() {
            return;
        }
        let (context, builder) = (unit.module.context(), unit.module.builder());
        let (int, result) = (context.integer(32), unit.function.value_type().result());
        let (offsets, size) = self.offsets(unit.module.layout());
        let first = self.cfg.blocks[0].start();
        builder.before(first);
        let area = builder.alloca(context.integer(64).array(size / u64::from(WORD)));
        let counter = builder.alloca(int);
        builder.store(int.number(rounds.into()), counter);
        for (value, offset) in offsets {
            builder.before(if is_argument(value) { first } else { after_definition(value) });
            builder.store(value, field(unit, &builder, area, offset)).set_alignment(WORD);
        }

        let leave = context.append_block(unit.function);
        builder.at_end(leave);
        let continuation = builder.phi(context.pointer());
        let returned = builder.call(result, continuation, &[area]);
        builder.return_value((result.kind() != TypeKind::LLVMVoidTypeKind).then_some(returned));

        let poll = unit.module.add_function(c"hotcold.poll", context.pointer().function(&[int, int]));
        for point in &self.points {
            let body = self.cfg.blocks[point.header as usize];
            let [head, ask] = [(); 2].map(|()| context.append_block(unit.function));
            let phis = body.phis().count();
            // Each phi is followed by an address and a store.
            split_off_start(body, 3 * phis, head, &builder);
            let left = builder.binary(Opcode::LLVMSub, builder.load(int, counter), int.number(1));
            builder.store(left, counter);
            builder.branch(builder.compare(Predicate::LLVMIntEQ, left, int.null()), ask, body);

            builder.at_end(ask);
            builder.store(int.number(rounds.into()), counter);
            let question = [int.number(id.into()), int.number(point.header.into())];
            let target = builder.call(context.pointer(), poll, &question);
            builder.branch(builder.compare(Predicate::LLVMIntEQ, target, target.ty().null()), body, leave);
            continuation.add_incoming(target, ask);
        }
    }

    /// Replaces the unit's function by its continuation at `header`, which still needs [`CLEANUP`].
    ///
    /// A jump straight into an inner loop would turn the nest inside out, and the code generator
    /// would misjudge what is hot. So the way in leads through the headers of the outer loops, with
    /// a landing in each that fetches the values computed at that depth.
    pub fn continue_at(&self, unit: &mut Unit, header: Node, name: &CStr) -> Option<()> {
        let point = self.points.iter().find(|point| point.header == header)?;
        let (context, builder, whole) = (unit.module.context(), unit.module.builder(), unit.function);
        let offsets: FxHashMap<Value, u64> = self.offsets(unit.module.layout()).0.into_iter().collect();
        let nest = Nest::new(&self.cfg.graph, &Dominators::new(&self.cfg.graph));
        let mut outer: Vec<Node> = std::iter::successors(nest.innermost(header), |&inner| nest.outer(inner))
            .filter(|&outer| outer != header && !self.cfg.blocks[outer as usize].is_landing_pad())
            .collect();
        outer.reverse();
        let depth_of = |&value: &Value| {
            let home = if is_argument(value) { 0 } else { self.cfg.numbers[&value.block()] };
            outer.partition_point(|&outer| nest.contains(outer, home))
        };
        let depths: Vec<usize> = point.live.iter().map(depth_of).collect();

        let ty = whole.value_type().result().function(&[context.pointer()]);
        let function = unit.module.add_function(name, ty);
        function.copy_attributes(whole, [FUNCTION]);
        function.set_subprogram(whole.subprogram());
        whole.set_subprogram(None);
        if whole.has_personality() {
            function.set_personality(whole.personality());
        }
        let mut landings = vec![context.append_block(function)];
        move_blocks(whole, function);
        unit.function = function;
        for &outer in &outer {
            landings.push(self.add_landing(unit, outer, landings[landings.len() - 1]));
        }
        let (last, header) = (landings[outer.len()], self.cfg.blocks[header as usize]);
        builder.at_end(last);
        builder.jump(header);

        let fetch = |value: Value, landing: Block| {
            builder.before(landing.terminator());
            let given = builder.load(value.ty(), field(unit, &builder, function.parameter(0), offsets[&value]));
            given.set_alignment(WORD);
            given
        };
        for (&value, depth) in point.live.iter().zip(depths) {
            let markers: Vec<Value> = value.users().filter(|&user| is_lifetime_marker(user)).collect();
            markers.iter().for_each(Value::erase);
            if is_argument(value) {
                value.replace_uses(fetch(value, landings[0]));
            } else {
                builder.before(landings[0].terminator());
                let variable = builder.alloca(value.ty());
                builder.store(fetch(value, landings[depth]), variable);
                pass_through_variable(value, variable, &builder);
            }
        }
        header.phis().for_each(|phi| phi.add_incoming(fetch(phi, last), last));
        // Only code that can no longer be reached still uses these.
        whole.parameters().for_each(|dead| dead.replace_uses(dead.ty().poison()));
        whole.delete_function();
        Some(())
    }

    /// Leads from the open block `from` through a loop's header to a new open block in that loop.
    fn add_landing(&self, unit: &Unit, header: Node, from: Block) -> Block {
        let (context, builder) = (unit.module.context(), unit.module.builder());
        let (body, flag) = (self.cfg.blocks[header as usize], context.integer(1));
        let [head, landing] = [(); 2].map(|()| context.append_block(unit.function));
        split_off_start(body, body.phis().count(), head, &builder);
        head.phis().for_each(|phi| phi.add_incoming(phi.ty().poison(), from));
        let is_resuming = builder.phi(flag);
        for edge in head.value().users().filter(|user| user.is_instruction()) {
            is_resuming.add_incoming(flag.null(), edge.block());
        }
        is_resuming.add_incoming(flag.number(1), from);
        builder.branch(is_resuming, landing, body).set_branch_weights([1, 1 << 20]);
        builder.at_end(from);
        builder.jump(head);
        landing
    }
}

/// The landing pads, and the blocks between one and the choice of a handler or a `resume`. An
/// exception must be seen through by the body that it landed in, so loops here are not left.
fn unwinding_blocks(cfg: &Cfg) -> Vec<bool> {
    let mut is_unwinding: Vec<bool> = cfg.blocks.iter().map(|block| block.is_landing_pad()).collect();
    let needs_landing = |value: Value| value.opcode() == Opcode::LLVMResume || calls_intrinsic(value, TYPE_ID);
    let mut pending: Vec<Node> = cfg.graph.nodes().collect();
    pending.retain(|&block| cfg.blocks[block as usize].instructions().any(needs_landing));
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut is_unwinding[block as usize], true) {
            pending.extend(cfg.graph.predecessors(block));
        }
    }
    is_unwinding
}

/// Computes each address at a fixed offset in the blocks that use it. Handed over, it would take a
/// register or a stack slot, where the whole function folds it into its loads and stores.
fn sink_field_addresses(unit: &Unit) {
    let is_field = |value: &Value| {
        value.opcode() == Opcode::LLVMGetElementPtr && value.operands().skip(1).all(|index| index.is_constant())
    };
    let fields: Vec<Value> = unit.function.instructions().filter(is_field).collect();
    let (builder, mut copies) = (unit.module.builder(), FxHashMap::default());
    for &address in fields.iter().rev() {
        for (user, index, block) in uses_elsewhere(address) {
            let copy = copies.entry((address, block)).or_insert_with(|| {
                let copy = address.duplicate();
                builder.before(block.start());
                builder.insert(copy);
                copy
            });
            user.set_operand(index, *copy);
        }
    }
}

/// The block in which an operand is read. A phi reads it on the way in.
fn reading_block(user: Value, index: u32) -> Block {
    if user.is_phi() { user.incoming_block(index) } else { user.block() }
}

/// The users of an instruction that read it in another block, with the operand and that block.
fn uses_elsewhere(value: Value) -> Vec<(Value, u32, Block)> {
    let uses = value.uses().map(|(user, index)| (user, index, reading_block(user, index)));
    uses.filter(|&(.., block)| block != value.block()).collect()
}

fn field(unit: &Unit, builder: &Builder, area: Value, offset: u64) -> Value {
    let context = unit.module.context();
    builder.index(context.integer(8), area, context.integer(64).number(offset))
}

fn is_argument(value: Value) -> bool {
    value.kind() == Kind::LLVMArgumentValueKind
}

/// The first instruction before which an instruction's result can be stored.
fn after_definition(value: Value) -> Value {
    match value.opcode() {
        Opcode::LLVMInvoke => value.successor(0).start(),
        Opcode::LLVMPHI => value.block().start(),
        _ => value.next().expect("only a terminator ends a block"),
    }
}

fn calls_intrinsic(instruction: Value, prefix: &str) -> bool {
    instruction.callee().is_some_and(|callee| callee.name().starts_with(prefix.as_bytes()))
}

fn is_lifetime_marker(instruction: Value) -> bool {
    calls_intrinsic(instruction, "llvm.lifetime.")
}

fn is_frame_bound(instruction: Value) -> bool {
    let Some(callee) = instruction.callee() else {
        return false;
    };
    if callee.is_intrinsic() {
        return FRAME_BOUND.iter().any(|prefix| calls_intrinsic(instruction, prefix));
    }
    instruction.call_has_attribute("returns_twice")
        || instruction.opcode() == Opcode::LLVMCall && instruction.tail_call() == TailCall::LLVMTailCallKindMustTail
}

/// Moves a block's first instructions and the edges into it to the empty block `head`, and leaves
/// the builder at the end of that.
fn split_off_start(block: Block, count: usize, head: Block, builder: &Builder) {
    // Without its terminator, the block keeps its place in the phis of its successors.
    let end = block.terminator();
    end.detach();
    block.value().replace_uses(head.value());
    builder.at_end(block);
    builder.insert(end);

    head.move_before(block);
    builder.at_end(head);
    for instruction in block.instructions().take(count).collect::<Vec<_>>() {
        instruction.detach();
        builder.insert(instruction);
    }
}

/// Makes other blocks read a value from `variable`, so that it may have a second source.
fn pass_through_variable(value: Value, variable: Value, builder: &Builder) {
    // A phi must get the same value on parallel edges.
    let mut at_block_end = FxHashMap::default();
    let load_before = |instruction| {
        builder.before(instruction);
        builder.load(value.ty(), variable)
    };
    for (user, index, block) in uses_elsewhere(value) {
        let loaded = match user.is_phi() {
            true => *at_block_end.entry(block).or_insert_with(|| load_before(block.terminator())),
            false => load_before(user),
        };
        user.set_operand(index, loaded);
    }
    builder.before(after_definition(value));
    builder.store(value, variable);
}
