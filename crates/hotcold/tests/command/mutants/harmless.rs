//! The kinds of damage that change nothing that a program does. `docs/safety.md` lists them.

use super::image::{CHECKSUM, ENTRANCE, Image, LE, ROUTINE, Table};
use super::unwinding::{Description, State, descriptions, state_at};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A longer run of instructions that do nothing is taken for an endless loop.
const IDLE_LIMIT: usize = 32;
/// The longest sequence that counts.
const COUNTING_BYTES: u64 = 40;
const SECTION_COUNT_OFFSET: usize = 60;
const NOTE_HEADER_BYTES: u64 = 16;
const END_BRANCH: &[u8] = b"\xf3\x0f\x1e\xfa";

pub struct Judge<'j, 'a> {
    image: &'j Image<'a>,
    descriptions: Vec<Description>,
    /// The instructions of the copies that control can reach.
    reached: BTreeMap<u64, Instruction>,
    /// Where an indirect branch may land.
    landings: BTreeSet<u64>,
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

fn runs_on(instruction: &Instruction) -> bool {
    use FlowControl::*;
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return) && !instruction.is_invalid()
}

fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

fn successors(instruction: &Instruction) -> Vec<u64> {
    target(instruction).into_iter().chain(runs_on(instruction).then(|| instruction.next_ip())).collect()
}

fn calls_routine(image: &Image, call: &Instruction) -> bool {
    image.records(ROUTINE).iter().any(|record| record[1] == call.near_branch_target())
}

/// If code that only counts begins at `at`, its end and where control goes from it.
fn counting(image: &Image, at: u64) -> Option<(u64, Vec<u64>)> {
    // The last page is not for counters.
    let counters = image.extent(".hotcold.counters");
    let counters = counters.start..counters.end.checked_sub(super::PAGE_BYTES as u64)?;
    let run: Vec<_> =
        std::iter::successors(Some(image.decode(at)), |it| Some(image.decode(it.next_ip()))).take(5).collect();
    let place = (run[0].memory_base() == Register::RIP).then(|| run[0].memory_displacement64());
    let is_counter = place.is_some_and(|place| counters.contains(&place));
    let is_word = |push: &Instruction| push.immediate(0) < (counters.end - counters.start) / 8;
    let calls = |push: usize| is_word(&run[push]) && calls_routine(image, &run[push + 1]);
    let moves_stack = |at: usize, by: i64| {
        (run[at].op0_register(), run[at].memory_base(), run[at].memory_displacement64())
            == (Register::RSP, Register::RSP, by as u64)
    };
    let skips_red_zone = |last| moves_stack(0, -128) && moves_stack(last, 128);
    let pushes_operand = |at: usize, last: usize| {
        let operand =
            |it: Instruction| (it.op0_register(), it.memory_base(), it.memory_index(), it.memory_displacement64());
        operand(run[at]) == operand(image.decode(run[last].next_ip()))
    };
    let is_entry =
        || place.is_some_and(|place| !image.is_new_code(place) && image.signed(place) as u32 == run[0].immediate32());
    let last = match run.iter().map(Instruction::code).collect::<Vec<_>>()[..] {
        [Code::Inc_rm64, ..] if is_counter => 0,
        [Code::Cmp_rm64_imm8, ..] if is_counter && run[1].is_jcc_short_or_near() => 1,
        [Code::Cmp_rm32_imm32, ..] if is_entry() && run[1].is_jcc_short_or_near() => 1,
        [Code::Push_rm64, Code::Pushq_imm32, Code::Call_rel32_64, ..] if calls(1) && pushes_operand(0, 2) => 2,
        [Code::Lea_r64_m, Code::Pushq_imm32, Code::Call_rel32_64, Code::Lea_r64_m, _]
            if calls(1) && skips_red_zone(3) =>
        {
            3
        }
        [Code::Lea_r64_m, Code::Push_rm64, Code::Pushq_imm32, Code::Call_rel32_64, Code::Lea_r64_m]
            if calls(2) && skips_red_zone(4) && pushes_operand(1, 4) =>
        {
            4
        }
        _ => return None,
    };
    Some((run[last].next_ip(), if last == 1 { successors(&run[1]) } else { vec![run[last].next_ip()] }))
}

/// Where control goes from padding, a direct jump or counting.
fn idle_step(image: &Image, at: u64) -> Option<Vec<u64>> {
    let instruction = image.decode(at);
    let is_idle =
        matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) || instruction.is_jmp_short_or_near();
    if is_idle { Some(successors(&instruction)) } else { counting(image, at).map(|found| found.1) }
}

/// Where the next instruction that does something may be.
fn settle(image: &Image, at: u64, limit: usize) -> Option<BTreeSet<u64>> {
    let Some(next) = idle_step(image, at) else { return Some([at].into()) };
    let sets: Option<Vec<_>> = next.into_iter().map(|at| settle(image, at, limit.checked_sub(1)?)).collect();
    Some(sets?.into_iter().flatten().collect())
}

impl<'j, 'a> Judge<'j, 'a> {
    pub fn new(image: &'j Image<'a>) -> Self {
        let descriptions = descriptions(image).unwrap();
        let pads = descriptions.iter().flat_map(|description| &description.sites).filter_map(|site| site.pad);
        let mut landings: BTreeSet<_> =
            image.tables().iter().flat_map(|table| table.targets(image)).chain(pads).collect();
        let mut pending: Vec<_> = image.records(ENTRANCE).iter().map(|it| it[2]).chain(landings.clone()).collect();
        let mut reached = BTreeMap::new();
        let routines = Self::routines(image);
        while let Some(at) = pending.pop() {
            if image.is_new_code(at) && !reached.contains_key(&at) && !routines.iter().any(|it| it.contains(&at)) {
                pending.extend(successors(reached.entry(at).or_insert(image.decode(at))));
            }
        }
        landings.extend(reached.values().filter(|it| is_call(it)).map(Instruction::next_ip));
        Self { image, descriptions, reached, landings }
    }

    fn routines(image: &Image) -> Vec<Range<u64>> {
        image.records(CHECKSUM).iter().map(|record| record[1]..record[1] + record[2]).collect()
    }

    fn instruction_over(&self, address: u64) -> Option<&Instruction> {
        self.reached.range(..=address).next_back().map(|found| found.1).filter(|it| address < it.next_ip())
    }

    /// The kind of harmless damage that the mutant has at `offset`, if it is one.
    pub fn class(&self, mutant: &[u8], offset: usize) -> Option<&'static str> {
        let (image, address) = (self.image, self.image.address_of(offset));
        let within = |name| image.extent(name).contains(&address);
        if within(".note.gnu.build-id") && address >= image.extent(".note.gnu.build-id").start + NOTE_HEADER_BYTES {
            return Some("another build id");
        }
        // The last sections are not loaded, and only hotcold reads them.
        if offset == SECTION_COUNT_OFFSET
            && image.file.elf_section_table().iter().skip(mutant[offset].into()).all(|it| it.sh_addr.get(LE) == 0)
        {
            return Some("fewer sections that are not loaded");
        }
        let mutant = Image { bytes: mutant, ..Image::new(image.bytes) };
        let comparison = Comparison { judge: self, mutant: &mutant, address };
        let tables = image.tables();
        let is_unused = match image.is_new_code(address) {
            true => self.instruction_over(address).is_none(),
            false => {
                offset >= image.new_start
                    && within(".hotcold.rodata")
                    && !tables.iter().any(|it| it.entries.contains(&address))
            }
        };
        if Self::routines(image).iter().any(|range| range.contains(&address)) {
            None
        } else if is_unused {
            Some("bytes that nothing reaches")
        } else if within(".eh_frame") && self.descriptions.iter().any(|it| it.entry.contains(&address))
            || within(".hotcold.except_table")
        {
            comparison.same_unwinding().then_some("the same unwinding")
        } else if within(".hotcold.dynsym") {
            comparison.same_names().then_some("the same name for each return address")
        } else if within(".hotcold.rodata") {
            let mut pairs = tables.iter().flat_map(|it| it.targets(image).into_iter().zip(it.targets(&mutant)));
            pairs.all(|(before, after)| comparison.same_landing(before, after)).then_some("the same code")
        } else {
            comparison.same_instruction()
        }
    }

    pub fn describe(&self, mutant: &[u8], offset: usize) -> String {
        let (address, was, is) = (self.image.address_of(offset), self.image.bytes[offset], mutant[offset]);
        let section = self.image.section_name(offset);
        let mutant = Image { bytes: mutant, ..Image::new(self.image.bytes) };
        let change = self.instruction_over(address).map(|it| format!(": `{it}` became `{}`", mutant.decode(it.ip())));
        format!("{is:#04x} for {was:#04x} at {address:#x} in `{section}`{}", change.unwrap_or_default())
    }
}

struct Comparison<'c, 'a> {
    judge: &'c Judge<'c, 'a>,
    mutant: &'c Image<'a>,
    /// The address of the damaged byte.
    address: u64,
}

impl Comparison<'_, '_> {
    /// Whether the output from `before` on, and the mutant from `after` on, run the same instructions that
    /// do something.
    fn same_code(&self, before: u64, after: u64) -> bool {
        let (image, mut pending, mut seen) = (self.judge.image, vec![(before, after)], BTreeSet::new());
        while let Some((before, after)) = pending.pop() {
            let Some((before, after)) = settle(image, before, IDLE_LIMIT).zip(settle(self.mutant, after, IDLE_LIMIT))
            else {
                return false;
            };
            for pair in
                before.iter().flat_map(|&a| after.iter().map(move |&b| (a, b))).filter(|&pair| seen.insert(pair))
            {
                let (a, b) = (image.decode(pair.0), self.mutant.decode(pair.1));
                if pair.0 == pair.1 && !(pair.0..a.next_ip()).contains(&self.address) {
                    continue;
                }
                let is_alike = |a: &Instruction, b: &Instruction| {
                    a == b || target(a).and(target(b)).is_some() && a.mnemonic() == b.mnemonic()
                };
                let state = |at| state_at(&self.judge.descriptions, at).map(|state| state.0);
                if a.is_invalid() || !is_alike(&a, &b) || state(pair.0) != state(pair.1) {
                    return false;
                }
                pending.extend(successors(&a).into_iter().zip(successors(&b)));
            }
        }
        true
    }

    fn keeps_marker(&self, before: u64, after: u64) -> bool {
        !self.judge.image.at(before).starts_with(END_BRANCH) || self.mutant.at(after).starts_with(END_BRANCH)
    }

    fn same_landing(&self, before: u64, after: u64) -> bool {
        before == after || self.keeps_marker(before, after) && self.same_code(before, after)
    }

    fn same_instruction(&self) -> Option<&'static str> {
        let (judge, image) = (self.judge, self.judge.image);
        let mut near = judge.reached.range(self.address.saturating_sub(COUNTING_BYTES)..=self.address).map(|it| *it.0);
        if let Some(start) = near.find(|&at| counting(image, at).is_some_and(|(end, _)| self.address < end)) {
            return self.same_code(start, start).then_some("other counts");
        }
        let start = judge.instruction_over(self.address)?.ip();
        let is_marked = !judge.landings.contains(&start) || self.keeps_marker(start, start);
        (is_marked && (self.same_code(start, start) || self.same_guard(start))).then_some("the same code")
    }

    /// Whether a changed comparison still guards the same code: a promoted call now compares with padding
    /// before its callee, or a switch with another index of the same case.
    fn same_guard(&self, start: u64) -> bool {
        let image = self.judge.image;
        let (before, after) = (image.decode(start), self.mutant.decode(start));
        let operand = |it: &Instruction| (it.code(), it.op0_register(), it.memory_base(), it.memory_index(), it.len());
        let next = image.decode(before.next_ip());
        let is_borrowed = next.code() == Code::Cmp_rm64_r64 && image.decode(next.next_ip()).code() == Code::Pop_r64;
        let values = match before.code() {
            _ if operand(&before) != operand(&after) => return false,
            Code::Lea_r64_m if is_borrowed => [before, after].map(|it| it.memory_displacement64()),
            Code::Cmp_rm64_imm8 | Code::Cmp_rm64_imm32 => [before, after].map(|it| it.immediate(1)),
            _ => return false,
        };
        let index = before.op0_register();
        let is_same_case = |table: &Table| {
            let targets = table.targets(image);
            let [before, after] = values.map(|number| targets.get(number as usize));
            table.load.memory_index() == index && before.is_some() && before == after
        };
        let is_old_code = values.iter().all(|value| image.extent(".text").contains(value));
        is_old_code && self.same_code(values[0], values[1]) || image.tables().iter().any(is_same_case)
    }

    fn same_state(&self, before: &State, after: &State) -> bool {
        match (before, after) {
            (Some((row, Some(before))), Some((copied, Some(after)))) => {
                let same_pad =
                    before.pad.zip(after.pad).map_or(before.pad == after.pad, |(a, b)| self.same_landing(a, b));
                row == copied && before.actions == after.actions && same_pad
            }
            (Some((row, None)), Some((copied, None))) => row == copied,
            (before, after) => before.is_none() && after.is_none(),
        }
    }

    /// An instruction that does nothing may have the state of a neighbour, if no other instruction lies between.
    fn same_unwinding(&self) -> bool {
        let (judge, image) = (self.judge, self.judge.image);
        let Ok(damaged) = descriptions(self.mutant) else { return false };
        let agree = |before, after| self.same_state(&state_at(&judge.descriptions, before), &state_at(&damaged, after));
        let is_idle = |at| idle_step(image, at).is_some();
        let neighbours = |start: u64| {
            let mut found = BTreeSet::from([start]);
            for _ in 0..IDLE_LIMIT {
                let idle: Vec<_> = found.iter().copied().filter(|&at| is_idle(at)).collect();
                let leads_in = |it: &&Instruction| {
                    (is_idle(it.ip()) || it.flow_control() != FlowControl::Next)
                        && successors(it).iter().any(|to| idle.contains(to))
                };
                let size = found.len();
                found.extend(judge.reached.values().filter(leads_in).map(Instruction::ip));
                found.extend(idle.iter().filter_map(|&at| idle_step(image, at)).flatten());
                if found.len() == size {
                    break;
                }
            }
            found
        };
        let in_copies = judge.reached.iter().all(|(&at, instruction)| {
            let last_byte = instruction.next_ip() - 1;
            (agree(at, at) || is_idle(at) && neighbours(at).into_iter().any(|other| agree(other, at)))
                && (!is_call(instruction) || agree(last_byte, last_byte))
        });
        in_copies && Judge::routines(image).into_iter().flatten().all(|at| agree(at, at))
    }

    /// The bounds of a symbol for `dladdr` may move, as long as each return address keeps its name.
    fn same_names(&self) -> bool {
        let image = self.judge.image;
        let table = image.extent(".hotcold.dynsym").start;
        let symbol = table + (self.address - table) / 24 * 24;
        let [before, after] = [image, self.mutant].map(|file| {
            let [start, size] =
                [8, 16].map(|field| u64::from_le_bytes(*file.at(symbol + field).first_chunk().unwrap()));
            start..start.saturating_add(size)
        });
        let mut returns =
            self.judge.reached.values().filter(|it| is_call(it) && !calls_routine(image, it)).map(Instruction::next_ip);
        self.address >= symbol + 8
            && image.is_new_code(after.start)
            && returns.all(|at| before.contains(&at) == after.contains(&at))
    }
}
