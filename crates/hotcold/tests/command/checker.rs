//! The checker must be able to fail: each test damages an output in one way.

use crate::support::Scratch;
use gimli::UnwindSection;
use hotcold_check::{Fault, Mismatch, check};
use iced_x86::{Code, ConstantOffsets, Decoder, Instruction, Mnemonic};
use object::{Object, ObjectSection};

const EXCEPTIONS: &str = "g++ -O2 $CASES/exception_nested_rethrow.cpp";

struct Files {
    original: Vec<u8>,
    output: Vec<u8>,
}

impl Files {
    fn new(build: &str, output: &str) -> Self {
        let scratch = Scratch::trained(build, "5");
        scratch
            .must("hotcold rewrite prog --profile p -o out && hotcold check prog out && hotcold check prog counting");
        Self { original: scratch.read("prog"), output: scratch.read(output) }
    }

    /// Address, offset and bytes.
    fn section(&self, name: &str) -> (u64, usize, &[u8]) {
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*self.output).unwrap();
        let section = file.section_by_name(name).unwrap();
        (section.address(), section.file_range().unwrap().0 as usize, section.data().unwrap())
    }

    /// The hot instructions that `wanted` accepts, each with its offset in the file.
    fn instructions(&self, wanted: impl Fn(&Instruction) -> bool) -> Vec<(usize, Instruction, ConstantOffsets)> {
        let (address, offset, bytes) = self.section(".hotcold.text");
        let mut decoder = Decoder::with_ip(64, bytes, address, 0);
        let all = std::iter::from_fn(|| {
            let (at, instruction) = (offset + decoder.position(), decoder.can_decode().then(|| decoder.decode())?);
            Some((at, instruction, decoder.get_constant_offsets(&instruction)))
        });
        all.filter(|found| wanted(&found.1)).collect()
    }

    /// The faults that flipping `bits` at each of the offsets causes. None may go unnoticed.
    #[track_caller]
    fn faults(&self, offsets: impl IntoIterator<Item = usize>, bits: u8) -> Vec<Fault> {
        let damage = |offset: usize| {
            let mut output = self.output.clone();
            output[offset] ^= bits;
            check(&self.original, &output).expect_err(&format!("a change at offset {offset:#x} passed"))
        };
        let faults: Vec<_> = offsets.into_iter().map(damage).collect();
        assert!(!faults.is_empty());
        faults
    }

    /// The offset of each new frame description's end, and of its exception table.
    fn descriptions(&self) -> Vec<(std::ops::Range<usize>, Option<usize>)> {
        let ((address, offset, bytes), (code, _, hot)) = (self.section(".eh_frame"), self.section(".hotcold.text"));
        let (section, bases) =
            (gimli::EhFrame::new(bytes, gimli::LittleEndian), gimli::BaseAddresses::default().set_eh_frame(address));
        let mut entries = section.entries(&bases);
        let descriptions = std::iter::from_fn(|| entries.next().unwrap()).filter_map(|entry| match entry {
            gimli::CieOrFde::Fde(partial) => partial.parse(gimli::EhFrame::cie_from_offset).ok(),
            gimli::CieOrFde::Cie(_) => None,
        });
        let in_file = |at: u64| (offset as u64 + at - address) as usize;
        let new =
            descriptions.filter(|description| (code..code + hot.len() as u64).contains(&description.initial_address()));
        new.map(|entry| {
            (
                offset + entry.offset()..offset + entry.offset() + 4 + entry.entry_len(),
                entry.lsda().map(|table| in_file(table.pointer())),
            )
        })
        .collect()
    }
}

#[track_caller]
fn assert_all(faults: &[Fault], expected: Mismatch) {
    assert!(
        faults.iter().all(|fault| matches!(fault, Fault::Code { mismatch, .. } if *mismatch == expected)),
        "{faults:?}"
    );
}

#[test]
fn another_instruction() {
    let files = Files::new(EXCEPTIONS, "out");
    let moves = files.instructions(|instruction| instruction.code() == Code::Mov_r32_imm32);
    assert_all(
        &files.faults(moves.iter().map(|(at, instruction, _)| at + instruction.len() - 4), 1),
        Mismatch::Instruction,
    );
}

#[test]
fn another_operand_address() {
    let files = Files::new(EXCEPTIONS, "out");
    let accesses = files
        .instructions(|instruction| instruction.is_ip_rel_memory_operand() && instruction.mnemonic() == Mnemonic::Mov);
    assert_all(
        &files.faults(accesses.iter().map(|(at, _, offsets)| at + offsets.displacement_offset()), 4),
        Mismatch::Instruction,
    );
}

#[test]
fn another_successor() {
    let files = Files::new(EXCEPTIONS, "out");
    let branches = files.instructions(Instruction::is_jcc_short_or_near);
    files.faults(branches.iter().map(|(at, instruction, _)| at + usize::from(instruction.is_jcc_near())), 1);
    let transfers = files.instructions(|instruction| instruction.is_jcc_near() || instruction.is_call_near());
    files.faults(transfers.iter().map(|(at, instruction, _)| at + instruction.len() - 2), 0x40);
}

#[test]
fn another_table_entry() {
    let files = Files::new("gcc -O2 $CASES/switch_without_bound_check.c", "out");
    let (_, offset, bytes) = files.section(".hotcold.rodata");
    files.faults((offset..offset + bytes.len()).step_by(4), 0x10);
}

#[test]
fn another_unwind_row() {
    let files = Files::new(EXCEPTIONS, "out");
    let set_offset_to_16 = |range: std::ops::Range<usize>| {
        range.skip(17).find(|&at| files.output[at - 1..=at] == [gimli::DW_CFA_def_cfa_offset.0, 16])
    };
    assert_all(
        &files.faults(files.descriptions().into_iter().filter_map(|(range, _)| set_offset_to_16(range)), 8),
        Mismatch::UnwindRow,
    );
}

#[test]
fn another_landing_pad_action_or_type() {
    let files = Files::new(EXCEPTIONS, "out");
    let (mut sites, mut first_types) = (Vec::new(), Vec::new());
    let number_at = |at: usize| {
        gimli::leb128::read::unsigned(&mut gimli::EndianSlice::new(&files.output[at..], gimli::LittleEndian)).unwrap()
            as usize
    };
    for table in files.descriptions().into_iter().filter_map(|(_, table)| table) {
        let length_at = table + if files.output[table + 5] == 0xff { 7 } else { 11 };
        let length_bytes = 1 + usize::from(files.output[length_at] >= 0x80);
        sites.extend((length_at + length_bytes..).step_by(13).take(number_at(length_at) / 13));
        first_types.extend((length_at == table + 11).then(|| table + 10 + number_at(table + 6) - 4));
    }
    // A site that holds only a jump can throw nothing.
    sites.retain(|&site| files.output[site + 8..site + 12] != [0; 4] && files.output[site + 4] > 5);
    files.faults(sites.iter().map(|site| site + 10), 0x40);
    assert_all(
        &files.faults(sites.iter().map(|site| site + 12).filter(|&action| files.output[action] == 1), 1),
        Mismatch::Handler,
    );
    assert_all(&files.faults(first_types, 8), Mismatch::Handler);
}

#[test]
fn a_counter_outside_the_counters() {
    let files = Files::new(EXCEPTIONS, "counting");
    let counts = files
        .instructions(|instruction| instruction.code() == Code::Inc_rm64 && instruction.is_ip_rel_memory_operand());
    files.faults(counts.iter().take(5).map(|(at, ..)| at + 6), 0x40);
}

#[test]
fn changed_old_code_or_data() {
    let files = Files::new(EXCEPTIONS, "out");
    for name in [".rodata", ".gcc_except_table", ".plt"] {
        let (address, offset, _) = files.section(name);
        assert_eq!(files.faults([offset + 2], 1), [Fault::Changed(address + 2)]);
    }
    assert_eq!(check(&files.original, &files.original).unwrap_err(), Fault::NoManifest);
}

#[test]
fn a_call_in_old_code_that_was_redirected_elsewhere() {
    let scratch = Scratch::trained("gcc -O2 $PROGRAMS/arranged.c", "3000000");
    scratch.must("hotcold rewrite prog --profile p -o out");
    let files = Files { original: scratch.read("prog"), output: scratch.read("out") };
    let (address, offset, bytes) = files.section(".text");
    let calls = Decoder::with_ip(64, bytes, address, 0).into_iter().filter(|instruction| {
        instruction.is_call_near() && instruction.near_branch_target() >= files.section(".hotcold.text").0
    });
    let faults = files.faults(calls.map(|call| offset + (call.ip() - address) as usize + 1), 4);
    assert!(faults.iter().all(|fault| matches!(fault, Fault::Changed(_))), "{faults:?}");
}
