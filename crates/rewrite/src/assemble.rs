//! Turns ordered pieces into chunks: adds the jumps that the order needs, each as short as it can be.

use crate::Address;
use crate::body::{Body, Edge, End, PieceId};
use crate::chunk::{Area, Assembled, Chunk, Fixup, Place, Target};
use crate::function::Function;
use crate::origins::{self, Kind, Origin};
use crate::unwind::encode::{self as unwind, FragmentStates};
use crate::unwind::lsda_encode::exception_tables;
use crate::x86_64::Condition;
use crate::x86_64::encode::{self, BRANCH_BYTES, JUMP_BYTES, SHORT_JUMP_BYTES};
use std::collections::BTreeMap;

/// After so many rounds of growing jumps, all are made long.
const ROUND_LIMIT: usize = 24;

pub struct Fragment {
    pub area: Area,
    pub alignment: u32,
    pub pieces: Vec<PieceId>,
    /// For each old landing pad that its code can reach, the piece of its own that stands for it.
    pub landing_pads: BTreeMap<Address, PieceId>,
}

impl Fragment {
    pub fn new(area: Area, alignment: u32, pieces: Vec<PieceId>) -> Self {
        Self { area, alignment, pieces, landing_pads: BTreeMap::new() }
    }
}

#[derive(Clone, Copy)]
struct Jump {
    condition: Option<Condition>,
    to: Target,
    long: bool,
}

impl Jump {
    fn size(self) -> u32 {
        match (self.long, self.condition) {
            (false, _) => SHORT_JUMP_BYTES,
            (true, None) => JUMP_BYTES,
            (true, Some(_)) => BRANCH_BYTES,
        }
    }
}

fn jumps_for(end: End, following: Option<PieceId>) -> [Option<Jump>; 2] {
    let jump = |condition, edge: Edge| Some(Jump { condition, to: edge.to, long: false });
    let follows = |edge: Edge| following.is_some() && edge.piece() == following;
    match end {
        End::Stop => [None, None],
        End::Jump(edge) => [jump(None, edge).filter(|_| !follows(edge)), None],
        End::Branch { condition, taken, next } => {
            let invert = !follows(next) && (follows(taken) || next.count > taken.count);
            let (condition, first, second) =
                if invert { (condition.inverse(), next, taken) } else { (condition, taken, next) };
            [jump(Some(condition), first), jump(None, second).filter(|_| !follows(second))]
        }
    }
}

/// Where each piece lies, and the jumps after it.
pub struct Plan {
    places: Vec<Place>,
    jumps: Vec<[Option<Jump>; 2]>,
    pub sizes: Vec<u32>,
}

impl Plan {
    pub fn new(body: &Body, fragments: &[Fragment]) -> Self {
        let absent = Place { chunk: u32::MAX, offset: 0 };
        let mut plan = Self {
            places: vec![absent; body.pieces.len()],
            jumps: vec![[None; 2]; body.pieces.len()],
            sizes: Vec::new(),
        };
        for (chunk, fragment) in (0..).zip(fragments) {
            for (index, &piece) in fragment.pieces.iter().enumerate() {
                plan.places[piece as usize].chunk = chunk;
                plan.jumps[piece as usize] = jumps_for(body.piece(piece).end, fragment.pieces.get(index + 1).copied());
            }
        }
        for fragment in fragments {
            let mut round = 0;
            let size = loop {
                let size = plan.place(body, fragment);
                round += 1;
                if !plan.grow(body, fragment, round >= ROUND_LIMIT) {
                    break size;
                }
            };
            plan.sizes.push(size);
        }
        plan
    }

    fn place(&mut self, body: &Body, fragment: &Fragment) -> u32 {
        let mut offset = 0;
        for &id in &fragment.pieces {
            offset += body.piece(id).padding(offset);
            self.places[id as usize].offset = offset;
            offset += self.size_of(body, id);
        }
        offset
    }

    /// Lengthens the jumps that do not reach, and tells whether there were any.
    fn grow(&mut self, body: &Body, fragment: &Fragment, all: bool) -> bool {
        let mut grown = false;
        for &id in &fragment.pieces {
            let here = self.places[id as usize];
            let mut end = here.offset + body.piece(id).bytes.len() as u32;
            for jump in self.jumps[id as usize].iter_mut().flatten() {
                end += jump.size();
                let near = |there: Place| {
                    there.chunk == here.chunk && i8::try_from(i64::from(there.offset) - i64::from(end)).is_ok()
                };
                if !jump.long && (all || !matches!(jump.to, Target::Piece(to) if near(self.places[to as usize]))) {
                    (jump.long, grown) = (true, true);
                }
            }
        }
        grown
    }

    pub fn place_of(&self, piece: PieceId) -> Place {
        self.places[piece as usize]
    }

    /// With its jumps.
    pub fn size_of(&self, body: &Body, piece: PieceId) -> u32 {
        body.piece(piece).bytes.len() as u32
            + self.jumps[piece as usize].iter().flatten().map(|jump| jump.size()).sum::<u32>()
    }

    fn write(&self, body: &Body, fragment: &Fragment, size: u32, out: &mut Assembled) -> FragmentStates {
        let mut chunk = Chunk::new(fragment.area, fragment.alignment);
        chunk.bytes.reserve_exact(size as usize);
        let mut states = Vec::new();
        for &id in &fragment.pieces {
            let (piece, place) = (body.piece(id), self.place_of(id));
            let moved = |at: u32| at - piece.bytes.start + place.offset;
            // Padding runs in the state of the piece that it leads into.
            let starts = body
                .states_of(piece)
                .iter()
                .map(|&(at, state)| (if at == piece.bytes.start { chunk.position() } else { moved(at) }, state));
            for (at, state) in starts {
                states.pop_if(|last: &mut (u32, _)| last.0 == at);
                if at < size && states.last().is_none_or(|last| last.1 != state) {
                    states.push((at, state));
                }
            }
            let padding = place.offset - chunk.position();
            encode::pad(&mut chunk, padding as usize);
            chunk.bytes.extend(body.bytes_of(piece));
            chunk.fixups.extend(body.fixups_of(piece).iter().map(|&fixup| Fixup { at: moved(fixup.at), ..fixup }));
            out.notes
                .extend(body.notes_of(piece).iter().map(|&(at, note)| (Place { offset: moved(at), ..place }, note)));
            for jump in self.jumps[id as usize].iter().flatten() {
                let distance = |from: u32, to: PieceId| self.place_of(to).offset.wrapping_sub(from + jump.size());
                let start = chunk.position();
                match jump.to {
                    Target::Piece(to) if !jump.long => {
                        encode::short_jump(&mut chunk, jump.condition, distance(start, to) as i8)
                    }
                    Target::Piece(to) if self.place_of(to).chunk == place.chunk => {
                        encode::long_jump_opcode(&mut chunk, jump.condition);
                        chunk.bytes.extend(distance(start, to).to_le_bytes());
                    }
                    target => {
                        encode::long_jump_opcode(&mut chunk, jump.condition);
                        chunk.field(|at| Fixup::from_end(at, target, 0));
                    }
                }
            }
        }
        out.chunks.push(chunk);
        FragmentStates { size, states }
    }

    /// Where in a fragment each run of new code starts.
    fn origins(&self, body: &Body, fragment: &Fragment, size: u32) -> Vec<(u32, Origin)> {
        let mut starts: Vec<(u32, Origin)> = Vec::new();
        let mut end = 0;
        for &id in &fragment.pieces {
            let (piece, offset) = (body.piece(id), self.place_of(id).offset);
            let own = body.origins_of(piece);
            let padding = own
                .iter()
                .rfind(|origin| origin.0 == piece.bytes.start)
                .map(|&(_, origin)| (end, Origin { kind: Kind::Added, ..origin }));
            for (at, origin) in
                padding.into_iter().chain(own.iter().map(|&(at, origin)| (at - piece.bytes.start + offset, origin)))
            {
                starts.pop_if(|last| last.0 == at);
                let continues = |&(from, last): &(u32, Origin)| {
                    let advance = if last.kind == Kind::Copied { at - from } else { 0 };
                    origin == Origin { old: last.old + advance, ..last }
                };
                if at < size && !starts.last().is_some_and(continues) {
                    starts.push((at, origin));
                }
            }
            end = offset + self.size_of(body, id);
        }
        starts
    }
}

pub fn assemble(function: &Function, body: &Body, fragments: &[Fragment], plan: &Plan) -> Assembled {
    let mut out = Assembled {
        address: function.address(),
        fragments: fragments.len(),
        personality: function.unwind.personality,
        labels: function.labels.clone(),
        ..Assembled::default()
    };
    let states: Vec<_> =
        fragments.iter().zip(&plan.sizes).map(|(fragment, &size)| plan.write(body, fragment, size, &mut out)).collect();
    if body.keeps_origins {
        let runs = |(fragment, &size)| origins::encode_runs(&plan.origins(body, fragment, size), size);
        out.origins = fragments.iter().zip(&plan.sizes).map(runs).collect();
    }
    for table in &body.tables {
        let mut chunk = Chunk::new(Area::Tables, table.entry_bytes);
        for &target in &table.targets {
            chunk.field(|at| Fixup::from_anchor(at, target, table.anchor));
            chunk.bytes.resize(chunk.bytes.len().next_multiple_of(table.entry_bytes as usize), 0);
        }
        out.chunks.push(chunk);
    }
    let arrival = |block: u32| body.arrivals[block as usize];
    if function.unwind.described {
        let pad = |fragment: usize, old| plan.place_of(fragments[fragment].landing_pads[&old]).offset;
        let exceptions = function.unwind.exceptions.as_ref().map(|table| exception_tables(table, &states, pad));
        let tables = exceptions.as_ref().map(|(_, starts)| (out.chunks.len() as u32 + 1, &starts[..]));
        let (frames, offsets) = unwind::descriptions(&function.unwind, &states, tables);
        out.descriptions = offsets.into_iter().map(|offset| Place { chunk: out.chunks.len() as u32, offset }).collect();
        out.chunks.extend([frames].into_iter().chain(exceptions.map(|(chunk, _)| chunk)));
    }
    for chunk in &mut out.chunks {
        for fixup in &mut chunk.fixups {
            let place = match fixup.target {
                Target::Piece(piece) => plan.place_of(piece),
                Target::Table(table) => Place { chunk: fragments.len() as u32 + table, offset: 0 },
                _ => continue,
            };
            *fixup = Fixup {
                target: Target::Chunk(place.chunk),
                addend: fixup.addend.wrapping_add_unsigned(place.offset),
                ..*fixup
            };
        }
        chunk.bytes.shrink_to_fit();
        chunk.fixups.shrink_to_fit();
    }
    out.entrances =
        body.entrances.iter().map(|&block| (function.block(block).body.start, plan.place_of(arrival(block)))).collect();
    out.forwards = function.forwards.iter().map(|forward| (forward.at, plan.place_of(arrival(forward.to)))).collect();
    out
}
