//! Decodes instructions at any address of a file, for one thread.

use crate::file::File;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use std::cell::RefCell;
use std::ops::{Deref, Range};

pub struct Code<'f, 'a> {
    file: &'f File<'a>,
    /// Setting a decoder up costs more than using it, so one for each executable segment is kept.
    decoders: RefCell<Vec<(Range<u64>, Decoder<'a>)>>,
}

impl<'f, 'a> Code<'f, 'a> {
    pub fn new(file: &'f File<'a>) -> Self {
        let decoder = |(start, bytes): (u64, &'a [u8])| {
            (start..start.saturating_add(bytes.len() as u64), Decoder::new(64, bytes, DecoderOptions::NONE))
        };
        Self { file, decoders: RefCell::new(file.code().map(decoder).collect()) }
    }

    /// Outside executable segments, the instruction is invalid.
    #[inline]
    pub fn decode(&self, address: u64) -> Instruction {
        let mut instruction = Instruction::default();
        self.decode_into(address, &mut instruction);
        instruction
    }

    /// For hot loops: copying an instruction that has only just been written stalls the processor.
    #[inline]
    pub fn decode_into(&self, address: u64, instruction: &mut Instruction) {
        if let Some((range, decoder)) =
            self.decoders.borrow_mut().iter_mut().find(|(range, _)| range.contains(&address))
            && decoder.set_position((address - range.start) as usize).is_ok()
        {
            decoder.set_ip(address);
            decoder.decode_out(instruction);
        } else {
            *instruction = Instruction::default();
            instruction.set_ip(address);
        }
    }
}

impl<'a> Deref for Code<'_, 'a> {
    type Target = File<'a>;

    fn deref(&self) -> &File<'a> {
        self.file
    }
}
