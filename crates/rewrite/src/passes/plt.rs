//! Leads calls and tail calls that ran past the procedure linkage table (PLT).
//!
//! An entry of the PLT only jumps through a slot, so the caller can go through that slot itself. The slot still
//! decides, so interposition and lazy binding work as before.

use super::context::{Context, Tally};
use crate::emit::Symbol;
use crate::ir::{Body, Builder, Call, Callee, End, Instruction, Op, Target, Targets};
use hotcold_binary::cfg::Indirect;
use hotcold_ids::InputAddr;
use hotcold_isa::Operand;
use hotcold_profile::origins::OriginKind;

pub fn bypass_plt(body: &mut Body, context: &Context, tally: &mut Tally) {
    let slot_of = |target: InputAddr, count: u64| (count > 0).then(|| context.binary.plt_slot(target))?;
    let select = |instruction: &Instruction, count| match instruction.op {
        Op::Call(ref call @ Call { callee: Callee::Direct(target), .. }) => {
            Some((call.clone(), slot_of(target, count)?))
        }
        _ => None,
    };
    let mut through_slot = |out: &mut Builder, call: Call, slot: InputAddr, is_jump: bool| {
        tally.calls.past_plt += u128::from(out.count());
        tally.calls.total += if is_jump { u128::from(out.count()) } else { 0 };
        let indirect = Indirect { operand: Operand::Slot(slot), is_jump, no_track: false, flags_live: false };
        let callee = Callee::Indirect(indirect, Targets::OwnDefinition(slot));
        out.write(Op::Call(Call { callee, is_original: false, ..call }));
    };
    body.rebuild(|out, block| {
        out.replace_in(block, select, |out, _, (call, slot)| through_slot(out, call, slot, false));
        let (mut end, ending) = (out.body.blocks[block].end, out.body.blocks[block].ending);
        let Some(original) = ending.exit_of else { return };
        for edge in end.edges_mut() {
            let Target::Symbol(Symbol::Code(target)) = edge.to else { continue };
            let Some(slot) = slot_of(target, edge.count) else { continue };
            let (tail_call, site) = (out.reserve(), out.body.function.block(original).last.clone());
            out.begin(tail_call, edge.count, ending.state);
            out.set_origin(OriginKind::Replaced, site.start);
            through_slot(out, Call { callee: Callee::Direct(target), site, is_original: false, depth: 0 }, slot, true);
            out.end(End::Stop);
            edge.to = Target::Block(tail_call);
        }
        out.body.blocks[block].end = end;
    });
}
