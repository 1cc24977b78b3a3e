//! The new code of one function before it has an order: pieces of bytes, and the edges between them.

use crate::Address;
use crate::chunk::{Fixup, Target};
use crate::function::BlockId;
use crate::origins::{Kind, Origin};
use crate::unwind::FrameState;
use crate::x86_64::Condition;
use std::ops::Range;

/// The first pieces begin the lifted blocks, and have their numbers.
pub type PieceId = u32;

#[derive(Clone, Copy)]
pub struct Edge {
    pub to: Target,
    pub count: u64,
}

impl Edge {
    pub fn to_piece(piece: PieceId, count: u64) -> Self {
        Self { to: Target::Piece(piece), count }
    }

    pub fn piece(self) -> Option<PieceId> {
        if let Target::Piece(piece) = self.to { Some(piece) } else { None }
    }
}

#[derive(Clone, Copy, Default)]
pub enum End {
    /// The bytes end in a return or an indirect jump.
    #[default]
    Stop,
    Jump(Edge),
    Branch {
        condition: Condition,
        taken: Edge,
        next: Edge,
    },
}

impl End {
    pub fn edges(self) -> impl Iterator<Item = Edge> {
        match self {
            Self::Stop => [None, None],
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, next, .. } => [Some(next), Some(taken)],
        }
        .into_iter()
        .flatten()
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        match self {
            Self::Stop => [None, None],
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, next, .. } => [Some(next), Some(taken)],
        }
        .into_iter()
        .flatten()
    }
}

#[derive(Clone, Default)]
pub struct Piece {
    pub bytes: Range<u32>,
    pub fixups: Range<u32>,
    /// The last one also holds for the jumps that the order needs.
    pub states: Range<u32>,
    pub notes: Range<u32>,
    /// As with the states.
    pub origins: Range<u32>,
    pub end: End,
    pub count: u64,
    /// It is a landing pad, or has a call that may reach one.
    pub handles_exceptions: bool,
    /// The boundary at which it should start, if above one.
    pub alignment: u8,
}

impl Piece {
    /// The padding before it, were it to come at `offset` in an aligned fragment.
    pub fn padding(&self, offset: u32) -> u32 {
        offset.wrapping_neg() % u32::from(self.alignment.max(1))
    }
}

/// Something about an instruction that outlives the function's assembly.
#[derive(Clone, Copy)]
pub enum Note {
    /// The copy of the trace probe at this address.
    TraceProbe(Address),
    /// A load from a copied table.
    Dispatch { base_value: Address, anchor: Address, entries: u32 },
}

pub struct NewTable {
    pub entry_bytes: u32,
    /// What the entries count from.
    pub anchor: Address,
    pub targets: Vec<Target>,
}

#[derive(Default)]
pub struct Body {
    pub pieces: Vec<Piece>,
    /// The pieces in the order in which they were written, which follows the input's.
    pub sequence: Vec<PieceId>,
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
    pub states: Vec<(u32, FrameState)>,
    pub notes: Vec<(u32, Note)>,
    /// Empty unless `keeps_origins`.
    pub origins: Vec<(u32, Origin)>,
    pub keeps_origins: bool,
    /// The call in whose place a callee is being written.
    pub inlined_at: Option<Address>,
    pub tables: Vec<NewTable>,
    /// For each block, where control that does not come from a branch of the function goes.
    pub arrivals: Vec<PieceId>,
    /// The blocks that other functions' new code may go to.
    pub entrances: Vec<BlockId>,
}

fn slice<'b, T>(all: &'b [T], range: &Range<u32>) -> &'b [T] {
    &all[range.start as usize..range.end as usize]
}

impl Body {
    pub fn piece(&self, id: PieceId) -> &Piece {
        &self.pieces[id as usize]
    }

    pub fn bytes_of(&self, piece: &Piece) -> &[u8] {
        slice(&self.bytes, &piece.bytes)
    }

    pub fn fixups_of(&self, piece: &Piece) -> &[Fixup] {
        slice(&self.fixups, &piece.fixups)
    }

    pub fn states_of(&self, piece: &Piece) -> &[(u32, FrameState)] {
        slice(&self.states, &piece.states)
    }

    pub fn notes_of(&self, piece: &Piece) -> &[(u32, Note)] {
        slice(&self.notes, &piece.notes)
    }

    pub fn origins_of(&self, piece: &Piece) -> &[(u32, Origin)] {
        slice(&self.origins, &piece.origins)
    }

    pub fn reserve(&mut self) -> PieceId {
        self.pieces.push(Piece::default());
        self.pieces.len() as PieceId - 1
    }

    /// Starts writing a piece. One is open at a time.
    pub fn begin(&mut self, id: PieceId, count: u64, state: FrameState) {
        let empty = |length: usize| length as u32..length as u32;
        let (bytes, fixups, states, notes) =
            (empty(self.bytes.len()), empty(self.fixups.len()), empty(self.states.len()), empty(self.notes.len()));
        let origins = empty(self.origins.len());
        self.pieces[id as usize] = Piece { bytes, fixups, states, notes, origins, count, ..Piece::default() };
        if let Some(&(_, origin)) = self.origins.last() {
            self.origins.push((self.position(), origin));
        }
        self.sequence.push(id);
        self.states.push((self.position(), state));
    }

    pub fn open_id(&self) -> PieceId {
        self.sequence[self.sequence.len() - 1]
    }

    pub fn open_piece(&mut self) -> &mut Piece {
        let id = self.open_id();
        &mut self.pieces[id as usize]
    }

    pub fn end(&mut self, end: End) {
        let lengths = [self.bytes.len(), self.fixups.len(), self.states.len(), self.notes.len(), self.origins.len()]
            .map(|length| length as u32);
        let piece = self.open_piece();
        [piece.bytes.end, piece.fixups.end, piece.states.end, piece.notes.end, piece.origins.end] = lengths;
        piece.end = end;
    }

    pub fn position(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub fn state(&self) -> FrameState {
        self.states[self.states.len() - 1].1
    }

    /// Sets the state of the instructions that follow.
    pub fn set_state(&mut self, state: FrameState) {
        if self.state() != state {
            self.states.push((self.position(), state));
        }
    }

    /// Says what the bytes that follow stand for.
    pub fn set_origin(&mut self, kind: Kind, old: Address) {
        if self.keeps_origins {
            self.origins.push((self.position(), Origin { old, kind, inlined_at: self.inlined_at }));
        }
    }

    /// Notes that the last instruction pushed `bytes`, or popped them if negative.
    pub fn pushed(&mut self, bytes: i32) {
        let state = self.state();
        self.set_state(FrameState { row: state.row.deeper(bytes), ..state });
    }

    pub fn note(&mut self, note: Note) {
        self.notes.push((self.position(), note));
    }

    /// Appends a four-byte field.
    pub fn field(&mut self, fixup: impl FnOnce(u32) -> Fixup) {
        self.fixups.push(fixup(self.position()));
        self.bytes.extend([0; 4]);
    }
}
