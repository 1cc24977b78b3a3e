//! Which flags and registers hold something that may still be read.

use super::dispatch::Jumps;
use super::listing::Listing;
use super::values::{Effect, Effects};
use super::{ARGUMENTS, CALLER_SAVED, Flow, Register};
use crate::Address;
use crate::survey::Survey;
use iced_x86::{Code, Instruction, Mnemonic, OpKind, RflagsBits};

pub const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
/// After so many passes without agreement, everything counts as live.
const PASS_LIMIT: usize = 40;

/// The flags that an instruction certainly changes.
pub fn flags_killed(instruction: &Instruction) -> u32 {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let modified = instruction.rflags_modified() & STATUS_FLAGS;
    if modified == 0 {
        return 0;
    }
    let count_may_be_zero = match instruction.mnemonic() {
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd => {
            instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
        }
        _ => instruction.is_string_instruction(),
    };
    if count_may_be_zero || matches!(instruction.code(), Code::Syscall | Code::Int_imm8 | Code::Int3) {
        0
    } else {
        modified
    }
}

/// Flags, then registers in any bit, then registers as addresses.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Live(u64);

impl Live {
    const ALL: Self = Self(u64::MAX);

    fn new(flags: u32, any_bit: u16, as_address: u16) -> Self {
        Self(u64::from(flags) | u64::from(any_bit) << 32 | u64::from(as_address) << 48)
    }

    pub fn flags(self) -> bool {
        self.0 as u32 & STATUS_FLAGS != 0
    }

    pub fn any_bit_of(self, register: Register) -> bool {
        (self.0 >> 32) as u16 & register.bit() != 0
    }

    pub fn address_in(self, register: Register) -> bool {
        (self.0 >> 48) as u16 & register.bit() != 0
    }

    fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

pub struct Liveness {
    pub before: Vec<Live>,
    /// At the targets of each table.
    pub after_table: Vec<Live>,
}

/// Without `effects`, only what is said of the flags holds.
pub fn analyse(survey: &Survey, listing: &Listing, effects: &[Effect], jumps: &Jumps, passes_flags: bool) -> Liveness {
    let flags_if = |condition: bool| if condition { STATUS_FLAGS } else { 0 };
    let takes_flags = |target: Address| {
        passes_flags
            || survey.regions.starting_at(target).is_some_and(|callee| survey.facts[callee as usize].passes_flags)
    };
    let results = Register::RAX.bit() | Register::RDX.bit();
    let call =
        |flags: bool| Live::new(flags_if(flags), ARGUMENTS | Register::RAX.bit() | Register(10).bit(), ARGUMENTS);
    let returned = Live::new(flags_if(passes_flags), results | !CALLER_SAVED, results | !CALLER_SAVED);
    let tail_call = |flags: bool| call(flags).or(Live::new(0, !CALLER_SAVED, !CALLER_SAVED));
    let leaving = |target: Address| match survey.regions.starting_at(target) {
        Some(region) if !survey.is_fragment(region) => tail_call(takes_flags(target)),
        _ if survey.regions.is_plt(target) => tail_call(passes_flags),
        _ => Live::ALL,
    };
    let transfers: Vec<(Live, Live)> = (listing.instructions.iter().zip(&listing.lines).enumerate())
        .map(|(index, (instruction, line))| {
            let effect = effects.get(index).copied().unwrap_or_default();
            let used = Live::new(instruction.rflags_read() & STATUS_FLAGS, effect.read, effect.read_wide);
            let killed = Live::new(flags_killed(instruction), effect.replaced, effect.overwritten);
            let target = instruction.near_branch_target() as Address;
            let by_call = Live::new(STATUS_FLAGS, Register::RAX.bit(), Register::RAX.bit());
            match line.flow {
                Flow::Call => (used.or(call(takes_flags(target))), by_call),
                Flow::IndirectCall => (used.or(call(passes_flags)), by_call),
                Flow::Jump | Flow::Branch if line.target.is_none() => (used.or(leaving(target)), killed),
                Flow::Return => (used.or(returned), killed),
                _ => (used, killed),
            }
        })
        .collect();

    let mut live = Liveness {
        before: vec![Live::default(); listing.lines.len()],
        after_table: vec![Live::default(); jumps.tables.len()],
    };
    for _ in 0..PASS_LIMIT {
        let union = |lines: &[usize], start| lines.iter().fold(start, |sum: Live, &line| sum.or(live.before[line]));
        let after_table: Vec<_> = jumps
            .tables
            .iter()
            .map(|table| {
                let outside = table.targets.iter().filter(|&&target| !listing.contains(target));
                union(
                    &table.lines,
                    outside
                        .fold(Live::default(), |sum, &target| sum.or(Live::new(flags_if(takes_flags(target)), 0, 0))),
                )
            })
            .collect();
        let after_unresolved = union(&jumps.loose, tail_call(passes_flags));
        let mut changed = false;
        for (index, line) in listing.lines.iter().enumerate().rev() {
            let mut after = line.target.map_or(Live::default(), |target| live.before[target as usize]);
            // A signal handler may step over a trap.
            if line.runs_on() || line.flow == Flow::Next && line.joined {
                after = after.or(if line.joined { live.before[index + 1] } else { Live::ALL });
            } else if line.flow == Flow::IndirectJump {
                after = match jumps.at(index).map(|jump| (jump.resolution, jump.computed)) {
                    Some((Some(resolution), _)) => after_table[resolution.table],
                    Some((None, false)) => after_unresolved,
                    _ => Live::ALL,
                };
            }
            let (used, killed) = transfers[index];
            let before = Live(used.0 | after.0 & !killed.0);
            // Lines that only their predecessor reads have been dealt with in this pass.
            changed |= std::mem::replace(&mut live.before[index], before) != before
                && line.leader
                && (!effects.is_empty() || before.flags());
        }
        live.after_table = after_table;
        if !changed {
            return live;
        }
    }
    live.before.fill(Live::ALL);
    live.after_table.fill(Live::ALL);
    live
}

pub fn mentions_scratch(instruction: &Instruction) -> bool {
    let operands = [0, 1, 2, 3].map(|number| instruction.op_register(number));
    let mut registers = operands.into_iter().chain([instruction.memory_base(), instruction.memory_index()]);
    registers.any(|register| register.full_register() == iced_x86::Register::R11)
}

/// For each line, whether the scratch register certainly holds nothing: it has not been written
/// since the last call, and the function never reads what it did not write.
pub fn scratch_is_free(listing: &Listing) -> Vec<bool> {
    let mut free = vec![true; listing.lines.len()];
    let users: Vec<usize> = (0..free.len()).filter(|&line| mentions_scratch(&listing.instructions[line])).collect();
    let mut pending = users.clone();
    let mut through_table = false;
    while let Some(index) = pending.pop() {
        let line = listing.lines[index];
        let mut successors: Vec<usize> = line.target.map(|target| target as usize).into_iter().collect();
        successors.extend(listing.next(index).filter(|_| matches!(line.flow, Flow::Next | Flow::Branch)));
        if line.flow == Flow::IndirectJump && !std::mem::replace(&mut through_table, true) {
            successors.extend((0..free.len()).filter(|&line| listing.lines[line].targeted));
        }
        pending.extend(successors.into_iter().filter(|&next| std::mem::take(&mut free[next])));
    }
    let mut effects = users.first().map(|_| Effects::default());
    if users.iter().any(|&line| {
        free[line]
            && effects
                .as_mut()
                .is_some_and(|effects| effects.of(&listing.instructions[line]).read & Register::SCRATCH.bit() != 0)
    }) {
        free.fill(false);
    }
    free
}
