//! Recognizes a jump through a table in the original, beside the jump through its copy.
//!
//! ```text
//! jmp *table(,%idx,8)            mov table(%base,%idx,8), %to      movslq table(%base,%idx,4), %entry
//!                                jmp *%to                          add %anchor, %entry
//!                                                                  jmp *%entry
//! ```
//!
//! Other instructions may lie in between if they do not touch what was loaded. A table of pointers
//! that the loader relocates is copied as distances from its base, which the copy then adds:
//!
//! ```text
//! movslq copy(%base,%idx,4), %to
//! lea (%base,%to), %to
//! ```

use super::operands::{access, flags_modified, general, is_tracked, location};
use super::sequence::{NewInstruction, OldInstruction, Pair, outcomes};
use crate::address::{New, Old};
use crate::dispatch::{Constant, Dispatch, EntryForm, Held};
use crate::idioms::{IndexComparison, IndexTest};
use crate::isa;
use iced_x86::{Code, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

/// The most instructions from a table's load to its jump.
const LONGEST: usize = 64;

/// `cmp $number, %idx`, and a branch on "above or equal" or on "equal".
pub fn index_comparison(pair: &Pair, load: &OldInstruction, first: &NewInstruction) -> Option<IndexComparison> {
    let compares = first.mnemonic() == Mnemonic::Cmp
        && first.op0_register().is_gpr64()
        && first.op0_register() == load.memory_index();
    let number = first.try_immediate(1).ok().filter(|_| compares)?;
    let test = match outcomes(pair, first.end(), ConditionCode::ae) {
        Some((beyond, within)) => IndexTest::Bound { beyond, within },
        None => outcomes(pair, first.end(), ConditionCode::e).map(|(equal, other)| IndexTest::Case { equal, other })?,
    };
    Some(IndexComparison { number, steps: [first.at(), first.end()], test })
}

pub fn constant_load(instruction: &NewInstruction) -> Option<(isa::Register, Constant)> {
    let value = match (instruction.code(), instruction.memory_base()) {
        (Code::Lea_r64_m, Register::RIP) => Constant::Address(instruction.memory_displacement64()),
        (Code::Mov_rm64_imm32, _) => Constant::Number(instruction.immediate(1)),
        _ => return None,
    };
    Some((general(instruction.op0_register())?, value))
}

/// If `sum` adds another register to `entry`, that register.
fn anchor_of(sum: &Instruction, entry: Register) -> Option<Register> {
    let operands = match sum.code() {
        Code::Add_rm64_r64 | Code::Add_r64_rm64 => [sum.op0_register(), sum.op1_register()],
        Code::Lea_r64_m if (sum.memory_index_scale(), sum.memory_displacement64()) == (1, 0) => {
            [sum.memory_base(), sum.memory_index()]
        }
        _ => return None,
    };
    let other = operands.into_iter().find(|&register| register != entry && register.is_gpr64());
    other.filter(|_| operands.contains(&entry))
}

fn entry_form(load: &Instruction) -> Option<EntryForm> {
    match load.memory_index_scale() {
        8 => Some(EntryForm::Pointer),
        4 => Some(EntryForm::Distance),
        _ => None,
    }
}

pub fn dispatch(pair: &Pair, old: &OldInstruction, new: &NewInstruction) -> Option<Dispatch> {
    use EntryForm::{Distance, Pointer};
    let claim = *pair.manifest.dispatches.get(&new.at())?;
    let registers = |load: &Instruction| (load.memory_base(), load.memory_index());
    let (base, index) = registers(old);
    let is_plain = |load: &Instruction| !matches!(load.memory_segment(), Register::FS | Register::GS);
    let has_base = if base == Register::None { claim.base_value == 0 } else { base.is_gpr64() };
    (registers(new) == (base, index) && index.is_gpr64() && has_base && is_plain(old) && is_plain(new)).then_some(())?;
    let address = |load: &Instruction| claim.base_value.wrapping_add(load.memory_displacement64());
    let mut found = Dispatch {
        claim,
        base: general(base),
        index: general(index)?,
        anchor: None,
        steps: vec![(old.at(), new.at())],
        changes: Vec::new(),
        changed_flags: None,
        is_bare: true,
        is_tracked: true,
        tables: (Old(address(old)), New(address(new))),
        forms: (entry_form(old)?, entry_form(new)?),
    };
    let loaded = new.op0_register();
    let same_load = (old.code(), old.op0_register()) == (new.code(), loaded);
    let is_fixed = pair.old.is_fixed();
    match (old.code(), found.forms) {
        (Code::Jmp_rm64, (Pointer, Pointer)) if same_load && is_fixed => end(&mut found, old, new),
        (Code::Mov_r64_rm64, (Pointer, Pointer)) if same_load && is_fixed => {
            follow(&mut found, pair, (*old, *new), None, Some(loaded))
        }
        (Code::Movsxd_r64_rm32, (Distance, Distance)) if same_load => {
            follow(&mut found, pair, (*old, *new), Some(loaded), None)
        }
        (Code::Mov_r64_rm64 | Code::Jmp_rm64, (Pointer, Distance)) if new.code() == Code::Movsxd_r64_rm32 => {
            let sum = pair.new.decode(new.end());
            let adds_base = sum.code() == Code::Lea_r64_m && anchor_of(&sum, loaded) == Some(base);
            (adds_base && sum.op0_register() == loaded && claim.anchor == claim.base_value).then_some(())?;
            found.steps.push((old.at(), sum.at()));
            if old.code() == Code::Mov_r64_rm64 {
                (old.op0_register() == loaded).then(|| follow(&mut found, pair, (*old, sum), None, Some(loaded)))?
            } else {
                // The old jump loaded into no register, so the copy takes that of the index.
                let jump = pair.new.decode(sum.end());
                ((jump.code(), jump.op0_register(), index) == (Code::Jmp_rm64, loaded, loaded)).then_some(())?;
                found.steps.push((old.at(), jump.at()));
                found.changes.push((found.index, Held::Index));
                end(&mut found, old, &jump)
            }
        }
        _ => None,
    }?;
    Some(found)
}

fn end(found: &mut Dispatch, old: &OldInstruction, new: &NewInstruction) -> Option<()> {
    found.is_tracked = is_tracked(old);
    (is_tracked(new) == found.is_tracked).then_some(())
}

/// Follows equal instructions up to the jump, while registers hold the table's entry or the target.
fn follow(
    found: &mut Dispatch,
    pair: &Pair,
    (mut old, mut new): (OldInstruction, NewInstruction),
    mut entry: Option<Register>,
    mut target: Option<Register>,
) -> Option<()> {
    let mut factory = None;
    while found.steps.len() < LONGEST {
        (old, new) = (pair.old.decode(old.end()), pair.new.decode(new.end()));
        found.steps.push((old.at(), new.at()));
        (old == new).then_some(())?;
        if old.code() == Code::Jmp_rm64 {
            (old.op0_kind() == OpKind::Register && Some(old.op0_register()) == target).then_some(())?;
            found.changes.push((general(old.op0_register())?, Held::Target));
            found.changes.extend(entry.and_then(general).map(|register| (register, Held::Distance)));
            return end(found, &old, &new);
        }
        if let Some(anchor) = entry.filter(|_| target.is_none()).and_then(|entry| anchor_of(&old, entry)) {
            (found.anchor, target) = (Some((new.at(), general(anchor)?)), Some(old.op0_register()));
            found.changed_flags = Some((old.end(), flags_modified(&old)));
            entry = entry.filter(|&entry| Some(entry) != target);
            continue;
        }
        let access = access(&old, factory.get_or_insert_with(InstructionInfoFactory::new));
        if target.is_some() {
            entry = entry.filter(|&entry| access.replaces & !access.reads & location(entry) == 0);
        }
        let held = entry.map_or(0, location) | target.map_or(0, location);
        (old.flow_control() == FlowControl::Next && (access.reads | access.may_write) & held == 0).then_some(())?;
        found.is_bare = false;
    }
    None
}
