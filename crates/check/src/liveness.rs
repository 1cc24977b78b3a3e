//! Proves that what added code changed is dead: no path of the original reads it before writing it.
//!
//! The search runs forward over the original alone, with the set that is still changed, until that
//! set is empty on every path. A place is searched again only for members that are new there, so
//! the search ends at a fixpoint. A call, a return or an indirect jump reads every register. Flags
//! are followed into direct callees and to the function's own table targets and labels. A
//! return reads those that a direct caller is seen to read.

use crate::Code;
use crate::frames::Cursor;
use crate::handlers::Handler;
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashMap;

/// Straight code is remembered once in so many bytes, which keeps all searches together linear.
const MEMORY_STRIDE: u64 = 128;

/// Status flags in the low half, as iced-x86 numbers them, and general registers in the high half.
pub type Locations = u32;
pub const STATUS_FLAGS: Locations = 0x3f;
const REGISTERS: Locations = 0xffff_0000;

/// The general register that `part` is a part of, if any.
pub fn location(part: Register) -> Locations {
    if part.is_gpr() { 1 << (16 + part.full_register().number()) } else { 0 }
}

/// What an instruction does to the general registers.
#[derive(Clone, Copy, Default)]
pub struct Access {
    pub reads: Locations,
    pub may_write: Locations,
    /// In all bits, and whatever its operands hold.
    pub replaces: Locations,
}

impl Access {
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        if matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Int) {
            let may_write = location(Register::RAX) | location(Register::RCX) | location(Register::R11);
            return Self { reads: REGISTERS, may_write, replaces: 0 };
        }
        let mut access = Self::default();
        for used in factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
            let (register, kind) = (location(used.register()), used.access());
            let if_so = |condition: bool| if condition { register } else { 0 };
            access.reads |= if_so(!matches!(kind, OpAccess::Write | OpAccess::CondWrite | OpAccess::None));
            access.may_write |= if_so(!matches!(kind, OpAccess::Read | OpAccess::CondRead | OpAccess::None));
            access.replaces |= if_so(kind == OpAccess::Write && used.register().size() >= 4);
        }
        access
    }
}

/// A shift or a repeated instruction leaves the flags alone if its count is zero, and the kernel restores them.
pub fn replaced_flags(instruction: &Instruction) -> Locations {
    let modified = instruction.rflags_modified() & STATUS_FLAGS;
    let may_keep = || match instruction.mnemonic() {
        Mnemonic::Sal | Mnemonic::Shl | Mnemonic::Shr | Mnemonic::Sar => instruction.op1_kind() == OpKind::Register,
        Mnemonic::Rol | Mnemonic::Ror | Mnemonic::Rcl | Mnemonic::Rcr => instruction.op1_kind() == OpKind::Register,
        Mnemonic::Shld | Mnemonic::Shrd => instruction.op2_kind() == OpKind::Register,
        Mnemonic::Syscall | Mnemonic::Int | Mnemonic::Int3 => true,
        _ => instruction.is_string_instruction(),
    };
    if modified == 0 || may_keep() { 0 } else { modified }
}

/// Where the indirect jumps and the returns of one function lead within the original.
#[derive(Default)]
pub struct IndirectTargets {
    /// For the address of a jump, the number of its list.
    pub jumps: FxHashMap<u64, usize>,
    pub lists: Vec<Vec<u64>>,
    /// The flags that its callers read once it has returned.
    pub returned_flags: Locations,
}

pub struct Search {
    factory: InstructionInfoFactory,
    /// What has been searched for from an address, and from each list of targets.
    searched: FxHashMap<u64, Locations>,
    searched_lists: FxHashMap<usize, Locations>,
    pending: Vec<(u64, Locations)>,
}

impl Search {
    pub fn new() -> Self {
        let (searched, searched_lists, pending) = Default::default();
        Self { factory: InstructionInfoFactory::new(), searched, searched_lists, pending }
    }

    /// Forgets the last function, whose jumps had other targets.
    pub fn clear(&mut self) {
        (self.searched, self.searched_lists, self.pending) = Default::default();
    }

    fn queue(&mut self, address: u64, changed: Locations) {
        let searched = self.searched.entry(address).or_default();
        let new = changed & !std::mem::replace(searched, *searched | changed);
        self.pending.extend((new != 0).then_some((address, new)));
    }

    /// Returns those of `changed` that the original may read from `start` on, if there are any.
    pub fn find_reader(
        &mut self,
        (file, states, targets): (&Code, &mut Cursor, &IndirectTargets),
        start: u64,
        changed: Locations,
    ) -> Option<Locations> {
        self.pending.push((start, changed));
        let mut instruction = Instruction::default();
        while let Some((mut at, mut changed)) = self.pending.pop() {
            while changed != 0 {
                file.decode_into(at, &mut instruction);
                let (mut reads, mut replaces) = (instruction.rflags_read(), replaced_flags(&instruction));
                let flow = instruction.flow_control();
                if flow == FlowControl::Return {
                    reads |= targets.returned_flags;
                }
                if changed & REGISTERS != 0 {
                    let stays = matches!(
                        flow,
                        FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
                    );
                    let access = Access::of(&instruction, &mut self.factory);
                    reads |= if stays { access.reads } else { REGISTERS };
                    replaces |= access.replaces;
                    if let Handler::Land { pad, .. } = states.at(at).handler {
                        self.queue(pad, changed & REGISTERS);
                    }
                }
                if reads & changed != 0 {
                    return Some(reads & changed);
                }
                changed &= !replaces;
                if instruction.op0_kind() == OpKind::NearBranch64 {
                    self.queue(instruction.near_branch_target(), changed);
                }
                if let Some(&list) = (flow == FlowControl::IndirectBranch).then(|| targets.jumps.get(&at)).flatten() {
                    let searched = self.searched_lists.entry(list).or_default();
                    if changed & !std::mem::replace(searched, *searched | changed) != 0 {
                        targets.lists[list].iter().for_each(|&target| self.queue(target, changed));
                    }
                }
                let runs_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
                    && instruction.mnemonic() != Mnemonic::Hlt
                    || matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Int | Mnemonic::Xend);
                if !runs_on {
                    break;
                }
                let stride = at / MEMORY_STRIDE;
                at = instruction.next_ip();
                if changed != 0 && at / MEMORY_STRIDE != stride {
                    self.queue(at, changed);
                    break;
                }
            }
        }
        None
    }
}
