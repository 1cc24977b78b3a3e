//! A block as text. Instructions of the input are disassembled, with their old addresses. New ones are marked `+`
//! and described in words, as they have no addresses yet.

use super::body::{Body, End};
use super::instruction::{Call, Callee, Instruction, NewBlockId, Op, Target};
use crate::emit::Symbol;
use hotcold_ids::InputAddr;
use hotcold_isa::{Arch, Operand, Operation};
use hotcold_profile::origins::OriginKind;
use std::ops::Range;

pub fn print_block(body: &Body, id: NewBlockId) -> String {
    let block = &body.blocks[id];
    let edges: String = body.edges(id).map(|edge| format!(", {} to {}", edge.count, target(edge.to))).collect();
    let kind = match body.original(id) {
        Some(original) if body.function.block(original).is_landing_pad => " (landing pad)",
        Some(_) => "",
        None => " (new)",
    };
    let mut lines = vec![format!("    block {id}{kind}: count {}{edges}", block.count)];
    lines.extend(body.instructions(id).iter().flat_map(|instruction| instruction_lines(body, instruction)));
    let jump = match block.end {
        End::Stop => None,
        End::Jump(edge) => Some(format!("go to {}", target(edge.to))),
        End::Branch { condition, taken, next } => Some(format!(
            "if {}{:?} go to {}, else to {}",
            if condition.is_negated { "not " } else { "" },
            condition.test,
            target(taken.to),
            target(next.to)
        )),
    };
    let origin = block.ending.origin;
    let is_original = origin.kind == OriginKind::Replaced && block.ending.exit_of.is_some();
    lines.extend(jump.map(|text| line(is_original.then_some(origin.old), &text)));
    lines.join("\n") + "\n"
}

fn line(address: Option<InputAddr>, text: &str) -> String {
    format!("      {:>8}  {text}", address.map_or("+".into(), |address| format!("{address:x}")))
}

fn instruction_lines(body: &Body, instruction: &Instruction) -> Vec<String> {
    let arch = body.elf.arch;
    let suffix = instruction.origin.inlined_at.map_or(String::new(), |call| format!("  # inlined at {call:#x}"));
    let disassemble = |range: Range<InputAddr>| {
        let instructions = arch.decode(body.elf.bytes(range.clone()), range.start);
        instructions.map(|old| line(Some(old.address()), &(old.text() + &suffix))).collect()
    };
    let text = match &instruction.op {
        Op::Copied(range, _) | Op::ShortBranch(range, _) | Op::Call(Call { site: range, is_original: true, .. }) => {
            return disassemble(range.clone());
        }
        Op::Site(site) => return disassemble(site.at..site.end()),
        Op::Hint(..) => return Vec::new(),
        Op::Call(Call { callee: Callee::Direct(callee), .. }) => format!("call {callee:#x}"),
        Op::Call(Call { callee: Callee::Indirect(call, _), .. }) => {
            operation(arch, Operation::Indirect { operand: call.operand, is_jump: call.is_jump })
        }
        Op::New(new) => operation(arch, *new),
    };
    vec![line(None, &text)]
}

fn operation(arch: Arch, operation: Operation<Target>) -> String {
    let name = |register| arch.register_name(register);
    match operation {
        Operation::Call(callee) => format!("call {}", target(callee)),
        Operation::Indirect { operand: through, is_jump } => {
            format!("{} through {}", if is_jump { "jump" } else { "call" }, operand(arch, through))
        }
        Operation::LandingMarker => "mark a landing".into(),
        Operation::CompareWithAddress { operand: left, address, .. } => {
            format!("compare {} with {address:#x}", operand(arch, left))
        }
        Operation::CompareWithNumber(register, number) => format!("compare {} with {number}", name(register)),
        Operation::Clear(register) => format!("set {} to 0", name(register)),
        Operation::LoadAddress(register, address) => format!("set {} to {address:#x}", name(register)),
        Operation::LoadNumber(register, number) => format!("set {} to {number}", name(register)),
        Operation::LoadFromTable { load, table, .. } => {
            let entry = format!("entry {} of {}", name(load.index), target(table));
            load.into.map_or_else(|| format!("jump through {entry}"), |into| format!("set {} to {entry}", name(into)))
        }
        Operation::Increment(word) => format!("add 1 to {}", target(word)),
        Operation::CompareWithZero(word) => format!("compare {} with 0", target(word)),
        Operation::CompareOldCode { address, .. } => format!("compare the code at {address:#x} with what was written"),
        Operation::CallRoutine { routine, word, .. } => format!("call {} for {}", target(routine), target(word)),
    }
}

fn operand(arch: Arch, operand: Operand) -> String {
    match operand {
        Operand::Register(register) => arch.register_name(register),
        Operand::Slot(slot) => format!("[{slot:#x}]"),
        Operand::Memory { base, index, displacement } => {
            let index = index.map(|(register, scale)| format!("{scale}*{}", arch.register_name(register)));
            let terms = [base.map(|base| arch.register_name(base)), index, Some(displacement.to_string())];
            format!("[{}]", terms.into_iter().flatten().collect::<Vec<_>>().join(" + "))
        }
    }
}

fn target(target: Target) -> String {
    match target {
        Target::Block(block) => format!("block {block}"),
        Target::Table(table) => format!("table {table}"),
        Target::Symbol(Symbol::Code(address) | Symbol::Fixed(address)) => format!("{address:#x}"),
        Target::Symbol(other) => format!("{other:?}"),
    }
}
