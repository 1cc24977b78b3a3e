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
use hotcold_flow::dominators::reverse_postorder;
use hotcold_ir::{Block, Builder, Cfg, Function, Instruction, Layout, Opcode, Place, TypeKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::extract::Unit;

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
        if function.personality().is_some() && !headers.is_empty() {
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
        let mut phis = loops.points.iter().flat_map(|point| loops.cfg.block(point.header).phis());
        let has_plain_phis = phis.all(|phi| loops.can_hand_over(phi.value()));
        (has_plain_phis && loops.find_live_values(function)).then_some(loops)
    }

    /// Walks back from each use to its definition. Fails if a live value cannot be handed over.
    fn find_live_values(&mut self, function: Function) -> bool {
        let Cfg { blocks, graph, .. } = &self.cfg;
        let mut point_at = vec![None; blocks.len()];
        for (index, point) in self.points.iter().enumerate() {
            point_at[point.header as usize] = Some(index);
        }
        let defined = (0..).zip(blocks).flat_map(|(at, block)| block.instructions().map(move |v| (at, v.value())));
        let mut visited_for = vec![None; blocks.len()];
        let mut pending = Vec::new();
        for (home, value) in function.parameters().map(|value| (0, value)).chain(defined) {
            for (user, index) in value.uses().filter(|(user, _)| !user.is_lifetime_marker()) {
                let block = reading_block(user, index);
                if block != blocks[home as usize] {
                    pending.push(self.cfg.node(block));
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
        let is_plain_result = |at: Instruction| match at.opcode() {
            Opcode::LLVMInvoke => self.cfg.graph.predecessors(self.cfg.node(normal_destination(at))).len() == 1,
            opcode => opcode != Opcode::LLVMCallBr && !at.is_type_id(),
        };
        value.ty().is_sized()
            && value.ty().kind() != TypeKind::LLVMX86_AMXTypeKind
            && value.as_instruction().is_none_or(is_plain_result)
    }

    /// Gives each value that some continuation needs its offset in the hand-over area. Also returns
    /// the size of that.
    fn offsets(&self, layout: Layout) -> (Vec<(Value, u64)>, u64) {
        let (mut seen, mut size) = (FxHashSet::default(), 0);
        let needed = self.points.iter().flat_map(|point| {
            let phis = self.cfg.block(point.header).phis();
            phis.map(|phi| phi.value()).chain(point.live.iter().copied())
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
        let (context, builder) = (unit.module.context(), Builder::new(unit.module.context()));
        let (int, result) = (context.integer(32), unit.function.result_type());
        let (offsets, size) = self.offsets(unit.module.layout());
        let first = self.cfg.blocks[0].start();
        builder.move_before(first);
        let area = builder.alloca(context.integer(64).array(size / u64::from(WORD)));
        let counter = builder.alloca(int);
        builder.store(int.constant(rounds.into()), counter);
        for (value, offset) in offsets {
            builder.move_before(value.as_instruction().map_or(first, after_definition));
            builder.store(value, field(unit, &builder, area, offset)).set_alignment(WORD);
        }

        let leave = unit.function.append_block();
        builder.move_to_end(leave);
        let continuation = builder.phi(context.pointer(), &[]);
        let returned = builder.call_address(result.function(&[area.ty()]), continuation.value(), &[area]).value();
        builder.ret((result.kind() != TypeKind::LLVMVoidTypeKind).then_some(returned));

        let poll = unit.module.add_function(c"hotcold.poll", context.pointer().function(&[int, int]));
        for point in &self.points {
            let body = self.cfg.block(point.header);
            let [head, ask] = [(); 2].map(|()| unit.function.append_block());
            let phis = body.phis().count();
            // Each phi is followed by an address and a store.
            split_off_start(body, 3 * phis, head, &builder);
            let left = builder.binary(Opcode::LLVMSub, builder.load(int, counter), int.constant(1));
            builder.store(left, counter);
            builder.branch(builder.equal(left, int.null()), ask, body);

            builder.move_to_end(ask);
            builder.store(int.constant(rounds.into()), counter);
            let question = [int.constant(id.into()), int.constant(point.header.into())];
            let target = builder.call(poll, &question).value();
            builder.branch(builder.equal(target, target.ty().null()), body, leave);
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
        let (context, builder, whole) = (unit.module.context(), Builder::new(unit.module.context()), unit.function);
        let offsets: FxHashMap<Value, u64> = self.offsets(unit.module.layout()).0.into_iter().collect();
        let nest = self.cfg.loops();
        let mut outer: Vec<Node> = std::iter::successors(nest.innermost(header), |&inner| nest.outer(inner))
            .filter(|&outer| outer != header && self.cfg.block(outer).landing_pad().is_none())
            .collect();
        outer.reverse();
        let depth_of = |&value: &Value| {
            let home = value.as_instruction().map_or(0, |at| self.cfg.node(at.block()));
            outer.partition_point(|&outer| nest.contains(outer, home))
        };
        let depths: Vec<usize> = point.live.iter().map(depth_of).collect();

        let ty = whole.result_type().function(&[context.pointer()]);
        let function = unit.module.add_function(name, ty);
        whole.attributes(Place::Function).into_iter().for_each(|it| function.add_attribute(Place::Function, it));
        function.set_subprogram(whole.subprogram());
        whole.set_subprogram(None);
        if let Some(personality) = whole.personality() {
            function.set_personality(personality);
        }
        let mut landings = vec![function.append_block()];
        function.take_blocks(whole);
        unit.function = function;
        for &outer in &outer {
            landings.push(self.add_landing(unit, outer, landings[landings.len() - 1]));
        }
        let (last, header) = (landings[outer.len()], self.cfg.block(header));
        builder.move_to_end(last);
        builder.jump(header);

        let area = function.parameters().next()?;
        let fetch = |value: Value, landing: Block| {
            builder.move_before(landing.terminator());
            let given = builder.load(value.ty(), field(unit, &builder, area, offsets[&value]));
            given.set_alignment(WORD);
            given
        };
        for (&value, depth) in point.live.iter().zip(depths) {
            let markers: Vec<_> = value.using_instructions().filter(|user| user.is_lifetime_marker()).collect();
            markers.into_iter().for_each(Instruction::erase);
            if let Some(definition) = value.as_instruction() {
                builder.move_before(landings[0].terminator());
                let variable = builder.alloca(value.ty());
                builder.store(fetch(value, landings[depth]), variable);
                pass_through_variable(definition, variable, &builder);
            } else {
                value.replace_uses(fetch(value, landings[0]));
            }
        }
        header.phis().for_each(|phi| phi.add_incoming(fetch(phi.value(), last), last));
        // Only code that can no longer be reached still uses these.
        whole.parameters().for_each(|dead| dead.replace_uses(dead.ty().poison()));
        whole.erase();
        Some(())
    }

    /// Leads from the open block `from` through a loop's header to a new open block in that loop.
    fn add_landing(&self, unit: &Unit, header: Node, from: Block) -> Block {
        let (context, builder) = (unit.module.context(), Builder::new(unit.module.context()));
        let (body, flag) = (self.cfg.block(header), context.integer(1));
        let [head, landing] = [(); 2].map(|()| unit.function.append_block());
        split_off_start(body, body.phis().count(), head, &builder);
        head.phis().for_each(|phi| phi.add_incoming(phi.ty().poison(), from));
        let mut edges: Vec<_> = head.predecessors().map(|source| (flag.null(), source)).collect();
        edges.push((flag.constant(1), from));
        builder.branch(builder.phi(flag, &edges).value(), landing, body).set_branch_weights([1, 1 << 20]);
        builder.move_to_end(from);
        builder.jump(head);
        landing
    }
}

/// The landing pads, and the blocks between one and the choice of a handler or a `resume`. An
/// exception must be seen through by the body that it landed in, so loops here are not left.
fn unwinding_blocks(cfg: &Cfg) -> Vec<bool> {
    let mut is_unwinding: Vec<bool> = cfg.blocks.iter().map(|block| block.landing_pad().is_some()).collect();
    let needs_landing = |at: Instruction| at.is(Opcode::LLVMResume) || at.is_type_id();
    let mut pending: Vec<Node> = cfg.graph.nodes().collect();
    pending.retain(|&block| cfg.block(block).instructions().any(needs_landing));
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
    let fields: Vec<Instruction> = unit.function.instructions().filter(|at| at.is_constant_offset()).collect();
    let mut copies = FxHashMap::default();
    for &address in fields.iter().rev() {
        for (user, index, block) in uses_elsewhere(address) {
            let copy = copies.entry((address, block)).or_insert_with(|| Builder::before(block.start()).copy(address));
            user.set_operand(index, copy.value());
        }
    }
}

/// The block in which an operand is read. A phi reads it on the way in.
fn reading_block(user: Instruction, index: usize) -> Block {
    user.as_phi().map_or(user.block(), |phi| phi.incoming_block(index))
}

/// The users of an instruction that read it in another block, with the operand and that block.
fn uses_elsewhere(value: Instruction) -> Vec<(Instruction, usize, Block)> {
    let uses = value.uses().map(|(user, index)| (user, index, reading_block(user, index)));
    uses.filter(|&(.., block)| block != value.block()).collect()
}

fn field(unit: &Unit, builder: &Builder, area: Value, offset: u64) -> Value {
    let context = unit.module.context();
    builder.index(context.integer(8), area, context.integer(64).constant(offset))
}

fn normal_destination(invoke: Instruction) -> Block {
    invoke.block().successors().next().expect("an invoke has two successors")
}

/// The first instruction before which an instruction's result can be stored.
fn after_definition(at: Instruction) -> Instruction {
    match at.opcode() {
        Opcode::LLVMInvoke => normal_destination(at).start(),
        Opcode::LLVMPHI => at.block().start(),
        _ => at.next().expect("only a terminator ends a block"),
    }
}

fn is_frame_bound(instruction: Instruction) -> bool {
    instruction.as_call().is_some_and(|call| match call.is_real_call() {
        true => call.has("returns_twice") || call.is_must_tail(),
        false => FRAME_BOUND.iter().any(|prefix| call.calls_intrinsic(prefix)),
    })
}

/// Moves a block's first instructions and the edges into it to the empty block `head`, and leaves
/// the builder at the end of that.
fn split_off_start(block: Block, count: usize, head: Block, builder: &Builder) {
    // Without its terminator, the block keeps its place in the phis of its successors.
    let end = block.terminator();
    end.detach();
    block.value().replace_uses(head.value());
    builder.move_to_end(block);
    builder.attach(end);

    head.move_before(block);
    builder.move_to_end(head);
    for instruction in block.instructions().take(count).collect::<Vec<_>>() {
        instruction.detach();
        builder.attach(instruction);
    }
}

/// Makes other blocks read a value from `variable`, so that it may have a second source.
fn pass_through_variable(value: Instruction, variable: Value, builder: &Builder) {
    // A phi must get the same value on parallel edges.
    let mut at_block_end = FxHashMap::default();
    let load_before = |instruction| {
        builder.move_before(instruction);
        builder.load(value.ty(), variable)
    };
    for (user, index, block) in uses_elsewhere(value) {
        let loaded = match user.is(Opcode::LLVMPHI) {
            true => *at_block_end.entry(block).or_insert_with(|| load_before(block.terminator())),
            false => load_before(user),
        };
        user.set_operand(index, loaded);
    }
    builder.move_before(after_definition(value));
    builder.store(value.value(), variable);
}
