//! Decodes instructions at any address of a file, for one thread.
//!
//! Padding and direct jumps are called idle, as they change nothing but the program counter.

use crate::address::Address;
use crate::file::File;
use crate::isa::{Isa, Operation};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

/// An operation that knows which of the two files it is in: `S` is the type of that file's addresses.
#[derive(Clone, Copy, Default)]
pub struct Instruction<A: Isa, S>(A::Operation, PhantomData<S>);

impl<A: Isa, S: Address> Instruction<A, S> {
    pub fn at(&self) -> S {
        self.address().into()
    }

    pub fn end(&self) -> S {
        self.next_address().into()
    }

    pub fn target(&self) -> S {
        self.target_address().into()
    }

    /// Where control goes on, if the instruction is idle.
    #[inline]
    pub fn idle(&self) -> Option<S> {
        if self.is_padding() { Some(self.end()) } else { self.is_direct_jump().then(|| self.target()) }
    }
}

impl<A: Isa, S> Deref for Instruction<A, S> {
    type Target = A::Operation;

    fn deref(&self) -> &A::Operation {
        &self.0
    }
}

impl<A: Isa, S, T> PartialEq<Instruction<A, T>> for Instruction<A, S> {
    fn eq(&self, other: &Instruction<A, T>) -> bool {
        self.0 == other.0
    }
}

pub struct Code<'f, 'a, A: Isa, S> {
    file: &'f File<'a>,
    /// Setting a decoder up costs more than using it, so one for each executable segment is kept.
    decoders: RefCell<Vec<(Range<u64>, A::Decoder<'a>)>>,
    side: PhantomData<S>,
}

impl<'f, 'a, A: Isa, S: Address> Code<'f, 'a, A, S> {
    pub fn new(file: &'f File<'a>) -> Self {
        let decoder =
            |(start, bytes): (u64, &'a [u8])| (start..start.saturating_add(bytes.len() as u64), A::decoder(bytes));
        Self { file, decoders: RefCell::new(file.code().map(decoder).collect()), side: PhantomData }
    }

    /// Outside executable segments, the instruction is invalid.
    #[inline]
    pub fn decode(&self, address: S) -> Instruction<A, S> {
        let mut instruction = Instruction::default();
        self.decode_into(address, &mut instruction);
        instruction
    }

    /// For hot loops: copying an instruction that has only just been written stalls the processor.
    #[inline]
    pub fn decode_into(&self, address: S, instruction: &mut Instruction<A, S>) {
        let address = address.get();
        match self.decoders.borrow_mut().iter_mut().find(|(range, _)| range.contains(&address)) {
            Some((range, decoder)) => A::decode(decoder, (address - range.start) as usize, address, &mut instruction.0),
            None => instruction.0 = A::invalid(address),
        }
    }

    /// From `address` to the end of its segment. Empty unless that is executable.
    pub fn bytes_from(&self, address: S) -> &'a [u8] {
        self.file.code_at(address.get())
    }

    pub fn has_marker_at(&self, address: S) -> bool {
        self.bytes_from(address).starts_with(A::ABI.marker)
    }

    /// The idle instructions that run from `address` on, and then the first other one.
    ///
    /// An endless loop of idle instructions is found by Brent's algorithm, and the run then ends at
    /// the loop's lowest address. So all ways into one loop end at the same place.
    pub fn idle_run(&self, address: S) -> impl Iterator<Item = Instruction<A, S>> {
        let (mut landmark, mut steps, mut lowest) = (S::from(u64::MAX), 0u64, S::from(u64::MAX));
        let mut last = None;
        std::iter::successors(Some(self.decode(address)), move |previous| {
            let next = previous.idle().filter(|_| last != Some(previous.at()))?;
            steps += 1;
            lowest = lowest.min(next);
            if next == landmark {
                last = Some(lowest);
            } else if steps.is_power_of_two() && last.is_none() {
                (landmark, lowest) = (next, next);
            }
            Some(self.decode(next))
        })
    }

    /// The first instruction that does something, when control is at `address`.
    pub fn skip_idle(&self, address: S) -> Instruction<A, S> {
        let first = self.decode(address);
        first.idle().and_then(|_| self.idle_run(address).last()).unwrap_or(first)
    }
}

impl<'a, A: Isa, S> Deref for Code<'_, 'a, A, S> {
    type Target = File<'a>;

    fn deref(&self) -> &File<'a> {
        self.file
    }
}
