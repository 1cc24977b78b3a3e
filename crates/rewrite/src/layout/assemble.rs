//! Turns the fragments of a copy into chunks: their code, their jump tables and their unwind data.

use super::fragment::Fragment;
use super::relax::Plan;
use crate::emit::{
    Area, Assembled, Chunk, ChunkId, FragmentStates, Note, Place, Source, Symbol, encode_fdes, encode_lsdas,
};
use crate::ir::{Body, Instruction, NewBlockId, Op, Target};
use hotcold_binary::cfg::{Role, Site};
use hotcold_binary::unwind::FrameState;
use hotcold_binary::{Error, Result};
use hotcold_isa::{Code, Field, Fixup, FixupKind, Operation};
use hotcold_profile::origins::{Origin, OriginKind, encode_runs};

/// The size of a table's entry that is a distance, and of one that is an address.
const DISTANCE_BYTES: u32 = 4;
const ADDRESS_BYTES: u32 = 8;

pub fn assemble(body: &Body, fragments: &[Fragment], plan: &Plan, keeps_origins: bool) -> Result<Assembled> {
    let function = body.function;
    let arrival = |block| plan.places[body.arrivals[block]];
    let mut out = Assembled {
        source: Source::Function(function.address()),
        fragments: fragments.len(),
        personality: function.unwind.personality,
        entrances: body.entrances.iter().map(|&block| (function.block(block).body.start, arrival(block))).collect(),
        forwards: function.forwards.iter().map(|forward| (forward.at, arrival(forward.to))).collect(),
        labels: function.labels.clone(),
        ..Assembled::default()
    };
    // The tables' chunks follow those of the fragments.
    let chunk = |area, alignment, code: Code<Target>| {
        let in_chunk = |field: Field, place: Place| Fixup {
            field: Field { addend: field.addend.wrapping_add_unsigned(place.offset), ..field },
            target: Symbol::Chunk(place.chunk),
        };
        let resolve = |&Fixup { field, target }: &Fixup<Target>| match target {
            Target::Block(block) => in_chunk(field, plan.places[block]),
            Target::Table(table) => {
                Fixup { field, target: Symbol::Chunk((fragments.len() + usize::from(table)).into()) }
            }
            Target::Symbol(target) => Fixup { field, target },
        };
        Chunk {
            area,
            alignment,
            contents: Code { fixups: code.fixups.iter().map(resolve).collect(), bytes: code.bytes },
        }
    };

    let mut states = Vec::with_capacity(fragments.len());
    for (fragment, &size) in fragments.iter().zip(&plan.sizes) {
        let code = Code { bytes: Vec::with_capacity(size as usize), fixups: Vec::with_capacity(size as usize / 8) };
        let marks = Marks { size, states: Vec::new(), origins: keeps_origins.then(Vec::new), padding: 0..0 };
        let mut writer = Writer { body, plan, code, marks, notes: &mut out.notes };
        fragment.blocks.iter().try_for_each(|&block| writer.block(block))?;
        out.origins.extend(writer.marks.origins.map(|starts| encode_runs(&starts, size)));
        states.push(FragmentStates { size, states: writer.marks.states });
        out.chunks.push(chunk(fragment.area, fragment.alignment, writer.code));
    }
    for table in &body.tables {
        let (mut code, entry_bytes) = (Code::default(), table.anchor.map_or(ADDRESS_BYTES, |_| DISTANCE_BYTES));
        for &target in &table.targets {
            code.field(FixupKind::Absolute32, target, -(table.anchor.unwrap_or_default().get() as i32));
            code.bytes.resize(code.bytes.len().next_multiple_of(entry_bytes as usize), 0);
        }
        out.chunks.push(chunk(Area::Tables, entry_bytes, code));
    }
    if function.unwind.has_fde {
        let pad = |fragment: usize, old| plan.places[fragments[fragment].landing_pads[&old]].offset;
        let lsdas = function.unwind.lsda.as_ref().map(|lsda| encode_lsdas(lsda, &states, pad));
        let chunk: ChunkId = out.chunks.next_key();
        let (fdes, offsets) =
            encode_fdes(&function.unwind, &states, lsdas.as_ref().map(|lsdas| (chunk.next(), &lsdas.1[..])));
        out.fdes = offsets.into_iter().map(|offset| Place { chunk, offset }).collect();
        out.chunks.extend([fdes].into_iter().chain(lsdas.map(|lsdas| lsdas.0)));
    }
    // The chunks of all functions are held at once.
    for chunk in &mut out.chunks {
        chunk.contents.bytes.shrink_to_fit();
        chunk.contents.fixups.shrink_to_fit();
    }
    Ok(out)
}

/// The offsets in a fragment at which the unwind state changes, and those at which a run of origins starts.
struct Marks {
    size: u32,
    states: Vec<(u32, FrameState)>,
    origins: Option<Vec<(u32, Origin)>>,
    /// What lies before the current block. It runs in that block's state, and is on the way to its origin.
    padding: std::ops::Range<u32>,
}

impl Marks {
    /// Of two marks at one offset the later one holds.
    #[inline]
    fn state(&mut self, at: u32, state: FrameState) {
        let at = if at == self.padding.end { self.padding.start } else { at };
        self.states.pop_if(|last| last.0 == at);
        if at < self.size && self.states.last().is_none_or(|last| last.1 != state) {
            self.states.push((at, state));
        }
    }

    #[inline]
    fn origin(&mut self, at: u32, origin: Origin) {
        let Some(starts) = &mut self.origins else { return };
        let padding = (at == self.padding.end && !self.padding.is_empty())
            .then_some((self.padding.start, Origin { kind: OriginKind::Added, ..origin }));
        for (at, origin) in padding.into_iter().chain([(at, origin)]) {
            starts.pop_if(|last| last.0 == at);
            let continues = |&(from, last): &(u32, Origin)| {
                let advance = if last.kind == OriginKind::Copied { at - from } else { 0 };
                origin == Origin { old: last.old + advance, ..last }
            };
            if at < self.size && !starts.last().is_some_and(continues) {
                starts.push((at, origin));
            }
        }
    }
}

/// Writes one fragment.
struct Writer<'w, 'f> {
    body: &'w Body<'f>,
    plan: &'w Plan,
    code: Code<Target>,
    marks: Marks,
    notes: &'w mut Vec<(Place, Note)>,
}

impl Writer<'_, '_> {
    fn block(&mut self, id: NewBlockId) -> Result<()> {
        let (body, place) = (self.body, self.plan.places[id]);
        let arch = body.elf.arch;
        self.marks.padding = self.code.position()..place.offset;
        arch.encode_padding(self.marks.padding.len(), &mut self.code.bytes);
        for instruction in body.instructions(id).iter().filter(|instruction| instruction.size > 0) {
            self.instruction(instruction, Place { offset: self.code.position(), ..place });
        }
        let ending = body.blocks[id].ending;
        self.marks.state(self.code.position(), ending.state);
        self.marks.origin(self.code.position(), ending.origin);
        for jump in self.plan.jumps[id].iter().flatten() {
            let field = jump.form(arch.abi()).field.moved(self.code.position());
            arch.encode_jump(jump.condition, jump.is_long, &mut self.code.bytes);
            match jump.to.block().map(|to| self.plan.places[to]).filter(|there| there.chunk == place.chunk) {
                Some(there) => field.patch(&mut self.code.bytes, 0, there.offset).map_err(|cause| {
                    Error::Internal(format!("in the copy of the function at {:#x}, {cause}", body.function.address()))
                })?,
                None => self.code.fixups.push(Fixup { field, target: jump.to }),
            }
        }
        Ok(())
    }

    fn instruction(&mut self, instruction: &Instruction, place: Place) {
        let (body, marks) = (self.body, &mut self.marks);
        marks.origin(place.offset, instruction.origin);
        body.states_in(instruction).for_each(|(offset, state)| marks.state(place.offset + offset, state));
        let mut state = instruction.state;
        body.encode(&instruction.op, &mut self.code, |at, pushed| {
            state.row = state.row.deeper(body.function.unwind.abi, pushed);
            marks.state(at, state);
        });
        let note = match instruction.op {
            Op::Site(&Site { at, role: Role::TraceProbe, .. }) => Note::TraceProbe(at),
            Op::New(Operation::LoadFromTable { load, form, table: Target::Table(table) }) => {
                let entries = body.tables[table].targets.len() as u32;
                Note::TableLoad { base: load.base.map(|base| base.1), anchor: form.anchor(), entries }
            }
            _ => return,
        };
        self.notes.push((place, note));
    }
}
