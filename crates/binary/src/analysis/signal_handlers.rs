//! Signal handlers that read the program counter which they interrupted, and the code that they know.

use super::binary::Binary;
use super::inspect::{self, instructions};
use super::landmarks::Landmark;
use super::pointer_use::PointerUse;
use super::regions::RegionId;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::{Assignment, Flow, Instruction, Operand, Operator, RegisterValues, Source};

/// How far a table of fault fix-ups is followed, in bytes.
const FIXUP_TABLE_REACH: u32 = 4096;
/// Through how many calls a handler's `ucontext_t` is followed, and into how many functions in all.
const DEEPEST_CALL: usize = 4;
const MOST_VISITS: usize = 256;
const MOST_SLOTS: usize = 32;

/// How far into the `ucontext_t` each register points.
type Offsets = RegisterValues<u64>;

/// The handlers that read it, and the functions through which they do.
pub fn program_counter_readers(binary: &Binary, uses: &[(RegionId, PointerUse)]) -> Vec<RegionId> {
    let elf = &binary.elf;
    if elf.exports.entries.len() > 1 && memchr::memmem::find(elf.exports.strings, b"sigaction\0").is_none() {
        return Vec::new();
    }
    // Any function whose address gets out may be a handler. But many read some field of a third argument, so only
    // those that are seen on their way to `sigaction` are followed into their callees.
    let escapes = |&region: &RegionId| {
        let references = binary.references_into(binary.regions.range(region).start.byte());
        references.iter().any(|reference| !reference.kind.is_jump())
    };
    let possible = binary.regions.keys().filter(|&region| binary.facts[region].may_read_signal_context).filter(escapes);
    let installed = installed(binary, uses).into_iter().map(|handler| (handler, DEEPEST_CALL));

    let (mut context, mut readers) = (Offsets::default(), Vec::new());
    context.set(elf.abi().third_argument, 0);
    for (handler, depth) in possible.map(|handler| (handler, 0)).chain(installed) {
        Search { binary, readers: &mut readers, visits: 0 }.follow(handler, context, depth);
    }
    readers.sort_unstable();
    readers.dedup();
    readers
}

/// The functions that a caller of `sigaction` mentions, finds in data, or is given.
fn installed(binary: &Binary, uses: &[(RegionId, PointerUse)]) -> Vec<RegionId> {
    let installers = binary.users_of(Landmark::Sigaction);
    let mentioned = installers.iter().flat_map(|&installer| inspect::operands(binary, installer).addresses);
    let mentioned = mentioned.flat_map(|address| [Some(address), binary.pointer_at(address)]).flatten();
    let passed = uses.iter().flat_map(|(_, used)| &used.passed);
    let given = passed.filter(|(callee, _)| installers.binary_search(callee).is_ok()).map(|&(_, address)| address);
    let mut handlers: Vec<_> = mentioned.chain(given).filter_map(|at| binary.regions.starting_at(at)).collect();
    handlers.sort_unstable();
    handlers.dedup();
    handlers
}

struct Search<'s, 'a> {
    binary: &'s Binary<'a>,
    readers: &'s mut Vec<RegionId>,
    visits: usize,
}

impl Search<'_, '_> {
    /// Whether a function that is entered with these registers reads it, or has it read within `depth` calls.
    fn follow(&mut self, region: RegionId, mut registers: Offsets, depth: usize) -> bool {
        self.visits += 1;
        let binary = self.binary;
        let (abi, code) = (binary.elf.abi(), instructions(binary, region).collect::<Vec<_>>());
        // The words of the frame that point into the context.
        let (mut slots, mut reads) = (Vec::new(), false);
        // What follows a return or a jump is reached from earlier on, most likely with what was held at a branch.
        let mut at_branch = registers;
        for (instruction, effect) in code.iter().zip(binary.arch().effects().of_all(&code)) {
            let flow = instruction.flow();
            let field = instruction.memory().filter(|field| field.bytes == 8 && !instruction.takes_address());
            let offset = field.and_then(|field| Some(registers.get(field.base?)?.wrapping_add(field.displacement)));
            reads |= offset == Some(abi.context_pc_offset);
            if matches!(flow, Flow::Call | Flow::Jump | Flow::Branch) && depth > 0 && self.visits < MOST_VISITS {
                let mut given = registers;
                given.forget(!abi.arguments);
                let callee = binary.callee(instruction.target()).filter(|&it| it != region && !given.is_empty());
                reads |= callee.is_some_and(|callee| self.follow(callee, given, depth - 1));
            }
            let result = pointer_made_by(instruction, &registers, &slots);
            registers.forget(if flow.is_call() { abi.caller_saved } else { effect.written });
            match result {
                Some((Operand::Register(register), offset)) => registers.set(register, offset),
                Some((slot, offset))
                    if slots.len() < MOST_SLOTS && (slot.uses(abi.frame_pointer) || slot.uses(abi.stack_pointer)) =>
                {
                    slots.push((slot, offset))
                }
                _ => {}
            }
            match flow {
                Flow::Branch => at_branch = registers,
                Flow::Jump | Flow::IndirectJump | Flow::Return => _ = registers.merge(&at_branch, Option::or),
                _ => {}
            }
        }
        self.readers.extend(reads.then_some(region));
        reads
    }
}

/// Where an instruction puts a pointer into the context, and how far into it that points.
fn pointer_made_by(instruction: &Instruction, registers: &Offsets, slots: &[(Operand, u64)]) -> Option<(Operand, u64)> {
    if let Some(Assignment { to, from: Source::Operand(from) }) = instruction.assignment() {
        let offset = match from {
            Operand::Register(register) => registers.get(register)?,
            slot => slots.iter().rfind(|known| known.0 == slot)?.1,
        };
        return Some((to, offset));
    }
    let computation = instruction.computation();
    let (base, distance) = match computation.operator {
        Operator::LoadAddress => instruction.memory().and_then(|memory| Some((memory.base?, memory.displacement)))?,
        Operator::Add => (computation.first?, instruction.immediate()?),
        Operator::Subtract => (computation.first?, instruction.immediate()?.wrapping_neg()),
        _ => return None,
    };
    Some((Operand::Register(computation.first?), registers.get(base)?.wrapping_add(distance)))
}

/// Whatever code a reader refers to: itself, through its callees, or through the tables that they read.
pub fn known_code(binary: &Binary, reader: RegionId) -> Vec<InputAddr> {
    let (elf, own) = (&binary.elf, inspect::operands(binary, reader));
    let helpers = own.callees.iter().filter_map(|&callee| binary.regions.starting_at(callee));
    let addresses = helpers.flat_map(|helper| inspect::operands(binary, helper).addresses).chain(own.addresses);
    let code_at = |address| {
        let address = binary.pointer_at(address).filter(|_| elf.is_got(address)).unwrap_or(address);
        if elf.code.contains(&address) { vec![address] } else { fixup_table(binary, address) }
    };
    addresses.flat_map(code_at).collect()
}

/// The labels, absolute or relative to their own word, in the data at `start`.
fn fixup_table(binary: &Binary, start: InputAddr) -> Vec<InputAddr> {
    let is_label =
        |address: &InputAddr| binary.regions.at(*address).is_some() && binary.regions.starting_at(*address).is_none();
    let relative = |place: InputAddr| Some(place.wrapping_add_signed(i32::from_le_bytes(binary.elf.read(place)?)));
    let mut labels = Vec::new();
    let mut last_found = start;
    for place in (start..start.saturating_add(FIXUP_TABLE_REACH)).every(4) {
        if let Some(label) = binary
            .pointer_at(place)
            .filter(|address| binary.elf.code.contains(address))
            .or(relative(place).filter(is_label))
        {
            labels.push(label);
            last_found = place;
        } else if place - last_found >= 16 {
            break;
        }
    }
    // With functions alone it is a table of functions, and a misread jump table leads into instructions.
    let is_plausible =
        |&address: &InputAddr| binary.regions.at(address).is_none() || inspect::starts_instruction(binary, address);
    if labels.len() > 1 && labels.iter().any(is_label) && labels.iter().all(is_plausible) { labels } else { Vec::new() }
}
