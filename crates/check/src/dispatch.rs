//! Recognizes a jump through a table in the original, beside the jump through its copy.
//!
//! ```text
//! jmp *table(,%idx,8)            mov table(%base,%idx,8), %to      movslq table(%base,%idx,4), %entry
//!                                jmp *%to                          add %anchor, %entry
//!                                                                  jmp *%entry
//! ```
//!
//! Other instructions may lie in between if they do not touch what was loaded. A table that the
//! loader relocates is copied as distances from its base, which the copy then adds.

use crate::Pair;
use crate::file::File;
use crate::liveness::{Access, Locations, STATUS_FLAGS, location};
use crate::manifest::Claim;
use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, OpKind, Register};

const LONGEST: usize = 64;

/// What the original has in a register at the target, where the copy has something else.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Held {
    Target,
    Index,
    Distance,
}

pub struct Dispatch {
    pub claim: Claim,
    /// The copy's load.
    pub load: Instruction,
    /// Where the copy adds the anchor, and the register that has to hold it.
    pub anchor: Option<(u64, Register)>,
    /// The address of each instruction of the copy, after that of the old one that it stands for.
    pub steps: Vec<(u64, u64)>,
    pub changes: Vec<(Register, Held)>,
    /// From where in the original which flags differ.
    pub changed_flags: Option<(u64, Locations)>,
    /// It does nothing but load, add and jump.
    pub is_bare: bool,
    pub is_tracked: bool,
    pub tables: (u64, u64),
    scales: (u32, u32),
}

fn is_tracked(jump: &Instruction) -> bool {
    jump.segment_prefix() != Register::DS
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

impl Dispatch {
    pub fn recognize(pair: &Pair, old: &Instruction, new: &Instruction) -> Option<Self> {
        let claim = *pair.manifest.dispatches.get(&new.ip())?;
        let registers = |load: &Instruction| (load.memory_base(), load.memory_index());
        let (base, index) = registers(old);
        let is_plain = |load: &Instruction| !matches!(load.memory_segment(), Register::FS | Register::GS);
        let has_base = if base == Register::None { claim.base_value == 0 } else { base.is_gpr64() };
        (registers(new) == (base, index) && index.is_gpr64() && has_base && is_plain(old) && is_plain(new))
            .then_some(())?;
        let address = |load: &Instruction| claim.base_value.wrapping_add(load.memory_displacement64());
        let mut found = Self {
            claim,
            load: *new,
            anchor: None,
            steps: vec![(old.ip(), new.ip())],
            changes: Vec::new(),
            changed_flags: None,
            is_bare: true,
            is_tracked: true,
            tables: (address(old), address(new)),
            scales: (old.memory_index_scale(), new.memory_index_scale()),
        };
        let (loaded, same_load) =
            (new.op0_register(), (old.code(), old.op0_register()) == (new.code(), new.op0_register()));
        let is_fixed = pair.old.is_fixed();
        match (old.code(), found.scales) {
            (Code::Jmp_rm64, (8, 8)) if same_load && is_fixed => found.end(old, new),
            (Code::Mov_r64_rm64, (8, 8)) if same_load && is_fixed => found.follow(pair, (old, new), None, Some(loaded)),
            (Code::Movsxd_r64_rm32, (4, 4)) if same_load => found.follow(pair, (old, new), Some(loaded), None),
            (Code::Mov_r64_rm64 | Code::Jmp_rm64, (8, 4)) if new.code() == Code::Movsxd_r64_rm32 => {
                let sum = pair.new.decode(new.next_ip());
                let adds_base = sum.code() == Code::Lea_r64_m && anchor_of(&sum, loaded) == Some(base);
                (adds_base && sum.op0_register() == loaded && claim.anchor == claim.base_value).then_some(())?;
                found.steps.push((old.ip(), sum.ip()));
                if old.code() == Code::Mov_r64_rm64 {
                    (old.op0_register() == loaded).then(|| found.follow(pair, (old, &sum), None, Some(loaded)))?
                } else {
                    let jump = pair.new.decode(sum.next_ip());
                    ((jump.code(), jump.op0_register(), index) == (Code::Jmp_rm64, loaded, loaded)).then_some(())?;
                    found.steps.push((old.ip(), jump.ip()));
                    found.changes.push((index, Held::Index));
                    found.end(old, &jump)
                }
            }
            _ => None,
        }?;
        Some(found)
    }

    fn end(&mut self, old: &Instruction, new: &Instruction) -> Option<()> {
        self.is_tracked = is_tracked(old);
        (is_tracked(new) == self.is_tracked).then_some(())
    }

    /// Follows equal instructions up to the jump, while registers hold the table's entry or the target.
    fn follow(
        &mut self,
        pair: &Pair,
        (old, new): (&Instruction, &Instruction),
        mut entry: Option<Register>,
        mut target: Option<Register>,
    ) -> Option<()> {
        let (mut old, mut new, mut factory) = (*old, *new, None);
        while self.steps.len() < LONGEST {
            (old, new) = (pair.old.decode(old.next_ip()), pair.new.decode(new.next_ip()));
            self.steps.push((old.ip(), new.ip()));
            (old == new).then_some(())?;
            if old.code() == Code::Jmp_rm64 {
                (old.op0_kind() == OpKind::Register && Some(old.op0_register()) == target).then_some(())?;
                self.changes.push((old.op0_register(), Held::Target));
                self.changes.extend(entry.map(|register| (register, Held::Distance)));
                return self.end(&old, &new);
            }
            if let Some(anchor) = entry.filter(|_| target.is_none()).and_then(|entry| anchor_of(&old, entry)) {
                (self.anchor, target) = (Some((new.ip(), anchor)), Some(old.op0_register()));
                self.changed_flags = Some((old.next_ip(), old.rflags_modified() & STATUS_FLAGS));
                entry = entry.filter(|&entry| Some(entry) != target);
                continue;
            }
            let access = Access::of(&old, factory.get_or_insert_with(InstructionInfoFactory::new));
            if target.is_some() {
                entry = entry.filter(|&entry| access.replaces & !access.reads & location(entry) == 0);
            }
            let held = entry.map_or(0, location) | target.map_or(0, location);
            (old.flow_control() == FlowControl::Next && (access.reads | access.may_write) & held == 0).then_some(())?;
            self.is_bare = false;
        }
        None
    }

    /// The addresses of the original's jump and of the copy's.
    pub fn jumps(&self) -> (u64, u64) {
        self.steps[self.steps.len() - 1]
    }

    /// Where the original and the copy go for an index. Neither table may change while the program runs.
    pub fn entry(&self, pair: &Pair, number: u64) -> Option<(u64, u64)> {
        let read = |file: &File, table: u64, scale: u32| {
            let place = Some(table.wrapping_add(number * u64::from(scale))).filter(|&place| file.is_constant(place))?;
            if scale == 4 {
                file.signed_at(place).map(|distance| self.claim.anchor.wrapping_add_signed(distance))
            } else {
                file.pointer_at(place)
            }
        };
        read(&pair.old, self.tables.0, self.scales.0).zip(read(&pair.new, self.tables.1, self.scales.1))
    }

    /// The register that `instruction` gives the value that the original has there, for an index and its target.
    pub fn repaired_by(&self, instruction: &Instruction, number: u64, target: u64) -> Option<Register> {
        let (register, held) = *self.changes.iter().find(|change| change.0 == instruction.op0_register())?;
        let loads = |value| instruction.code() == Code::Mov_rm64_imm32 && instruction.immediate(1) == value;
        let is_right = match held {
            Held::Target => {
                (instruction.code(), instruction.memory_base(), instruction.memory_displacement64())
                    == (Code::Lea_r64_m, Register::RIP, target)
            }
            Held::Index => loads(number),
            Held::Distance => loads(target.wrapping_sub(self.claim.anchor)),
        };
        is_right.then_some(register)
    }
}
