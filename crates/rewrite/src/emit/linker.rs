//! Once the layout is final, tells the address of everything and the value of every symbol.

use super::chunk::{Area, Chunk, Note, Source, Symbol, Word};
use super::elf::symbols::Fragment;
use super::fields::patch;
use super::layout::Layout;
use super::program::{Program, UnitId, Units, fragments};
use hotcold_binary::{Binary, Error, Result};
use hotcold_ids::{InputAddr, OutputAddr, within};
use hotcold_isa::Routine;
use rayon::prelude::*;

pub struct Linker<'l, 'a> {
    pub binary: &'l Binary<'a>,
    pub program: &'l Program,
    pub units: Units<'l>,
    /// The unit of the counting routines.
    pub routines: Option<UnitId>,
    pub layout: Layout,
    /// Old addresses and those of their copies, sorted.
    entrances: Vec<(InputAddr, OutputAddr)>,
    /// The address of each forwarding jump, sorted, and where its bytes are in `jumps`.
    forwards: Vec<(InputAddr, u32)>,
    jumps: Vec<u8>,
}

impl<'l, 'a> Linker<'l, 'a> {
    pub fn new(binary: &'l Binary<'a>, program: &'l Program) -> Result<Self> {
        let (arch, units) = (binary.arch(), program.units());
        let layout = Layout::new(binary, &units, program.counting.as_ref())?;
        let [_, long_jump] = arch.abi().jumps;
        let (mut entrances, mut forwards, mut jumps) = (Vec::new(), Vec::new(), Vec::new());
        for (unit, assembled) in units.iter_enumerated() {
            entrances.extend(assembled.entrances.iter().map(|&(old, place)| (old, layout.address(unit, place))));
            for &(at, place) in &assembled.forwards {
                let start = jumps.len();
                arch.encode_jump(None, true, &mut jumps);
                patch(long_jump.field, &mut jumps[start..], at.kept(), layout.address(unit, place).get())?;
                forwards.push((at, start as u32));
            }
        }
        entrances.par_sort_unstable();
        forwards.par_sort_unstable();
        let routines = program.counting.as_ref().and(units.first_key());
        Ok(Self { binary, program, units, routines, layout, entrances, forwards, jumps })
    }

    /// The copy of the code at an address if there is one, and else that code.
    pub fn copy_of(&self, old: InputAddr) -> OutputAddr {
        self.entrances.binary_search_by_key(&old, |pair| pair.0).map_or(old.kept(), |index| self.entrances[index].1)
    }

    pub fn has_copy(&self, old: InputAddr) -> bool {
        self.copy_of(old) != old.kept()
    }

    pub fn routine(&self, routine: Routine) -> Result<OutputAddr> {
        let missing = || Error::Internal(format!("the routine {routine:?} is used in a program that does not count"));
        Ok(self.layout.start(self.routines.ok_or_else(missing)?) + self.binary.arch().routine_offset(routine))
    }

    fn jump_bytes(&self, start: u32) -> &[u8] {
        &self.jumps[start as usize..][..self.binary.elf.abi().forwarding_bytes() as usize]
    }

    /// The address and the bytes of each jump that leads from old code to a copy.
    pub fn forwarding_jumps(&self) -> impl Iterator<Item = (InputAddr, &[u8])> {
        self.forwards.iter().map(|&(at, start)| (at, self.jump_bytes(start)))
    }

    /// The four bytes at an address of the old code, once the forwarding jumps are written.
    fn old_bytes(&self, address: InputAddr) -> u32 {
        let mut bytes: [u8; 4] = self.binary.elf.read(address).unwrap_or_default();
        let overlapping = address - (self.binary.elf.abi().forwarding_bytes() - 1)..address + 4;
        for &(jump, start) in within(&self.forwards, overlapping, |forward| forward.0) {
            for (offset, &byte) in (0..).zip(self.jump_bytes(start)) {
                if let Some(old) = (jump + offset).distance_after(address).and_then(|at| bytes.get_mut(at as usize)) {
                    *old = byte;
                }
            }
        }
        u32::from_le_bytes(bytes)
    }

    /// The address or the number that a symbol in one of a unit's chunks stands for.
    fn value(&self, unit: UnitId, symbol: Symbol) -> Result<u32> {
        let number = |word| match word {
            Word::Own(number) => self.units[unit].first_word + number,
            Word::Shared(number) => number,
        };
        Ok(match symbol {
            Symbol::Chunk(chunk) => self.layout.chunk_address(unit, chunk).get(),
            Symbol::Code(old) => self.copy_of(old).get(),
            Symbol::Fixed(address) => address.kept().get(),
            Symbol::OldBytes(address) => self.old_bytes(address),
            Symbol::Word(word) => (self.layout.segments.counters.start + 8 * number(word)).get(),
            Symbol::WordNumber(word) => number(word),
            Symbol::Routine(routine) => self.routine(routine)?.get(),
            Symbol::Number(number) => number,
        })
    }

    /// Writes a chunk for `address` with its fields filled in, and pads the rest of `out`.
    pub fn write_chunk(&self, unit: UnitId, chunk: &Chunk, address: OutputAddr, out: &mut [u8]) -> Result<()> {
        let (bytes, padding) = out.split_at_mut(chunk.contents.bytes.len());
        bytes.copy_from_slice(&chunk.contents.bytes);
        padding.fill(if chunk.area.is_code() { self.binary.elf.abi().trap_byte } else { 0 });
        let mut fixups = chunk.contents.fixups.iter();
        fixups.try_for_each(|fixup| patch(fixup.field, bytes, address, self.value(unit, fixup.target)?))
    }

    /// The units that are copies, each with the entry of its original.
    pub fn copies(&self) -> impl Iterator<Item = (UnitId, InputAddr)> {
        self.units.iter_enumerated().filter_map(|(unit, assembled)| match assembled.source {
            Source::Function(entry) => Some((unit, entry)),
            Source::CountingRoutines => None,
        })
    }

    pub fn fragments(&self) -> impl Iterator<Item = Fragment> {
        self.units.iter_enumerated().flat_map(move |(unit, assembled)| {
            fragments(assembled).map(move |(id, chunk)| Fragment {
                source: assembled.source,
                number: id.number(),
                cold: chunk.area == Area::Cold,
                address: self.layout.chunk_address(unit, id),
                size: chunk.contents.position(),
            })
        })
    }

    /// The address and the encoded origins of each fragment that has them.
    pub fn origins(&self) -> impl Iterator<Item = (OutputAddr, &[u8])> {
        self.units.iter_enumerated().flat_map(move |(unit, assembled)| {
            let origins = assembled.chunks.keys().zip(&assembled.origins);
            origins.map(move |(chunk, runs)| (self.layout.chunk_address(unit, chunk), &runs[..]))
        })
    }

    pub fn notes(&self) -> impl Iterator<Item = (OutputAddr, Note)> {
        self.units.iter_enumerated().flat_map(move |(unit, assembled)| {
            assembled.notes.iter().map(move |&(place, note)| (self.layout.address(unit, place), note))
        })
    }
}
