//! Evaluates constants as far as that is possible before the image is loaded.

use hotcold_ir::{Block, Builder, Function, Kind, Layout, Opcode, Type, TypeKind, Value};
use rustc_hash::FxHashMap;

use super::source::Source;
use crate::error::{Error, Result};
use crate::libraries::is_segment_bound;
use crate::program::{Place, Symbol};

/// The blocks that a function's computed gotos can reach, each once.
///
/// A function has a body for each tier but only one set of data. So the value of a label is its
/// position in this list, counted from one, and each body has a table of its own addresses.
pub fn goto_targets(function: Function) -> Vec<Block> {
    let mut seen = rustc_hash::FxHashSet::default();
    (function.blocks())
        .filter(|block| block.terminator().is(Opcode::LLVMIndirectBr))
        .flat_map(Block::successors)
        .filter(|&target| seen.insert(target))
        .collect()
}

/// A number, plus some multiple of the image's address, plus perhaps an import's address.
#[derive(Clone, Copy)]
struct Sum {
    number: u64,
    images: i64,
    import: Option<Place>,
}

impl Sum {
    fn plain(number: u64) -> Self {
        Self { number, images: 0, import: None }
    }

    fn is_plain(self) -> bool {
        self.images == 0 && self.import.is_none()
    }

    /// Lets a PLT stub stand for an imported function, whose own distance is not known.
    fn in_image(self) -> Option<Self> {
        match self.import {
            None => Some(self),
            Some(Place::Imported { stub: Some(stub), .. }) => {
                Some(Self { number: self.number.wrapping_add(stub), images: self.images + 1, import: None })
            }
            Some(_) => None,
        }
    }
}

/// A part of a variable's first value.
pub enum Piece<'a> {
    /// Bits to set.
    Bits(&'a [u8]),
    /// The absolute address of a place, plus an addend.
    Pointer(Place, u64),
}

/// Takes each piece with its address.
pub type Writer<'a> = dyn FnMut(u64, Piece) -> Result<(), String> + 'a;

pub struct Constants<'a> {
    source: &'a Source,
    symbols: &'a [Symbol],
    /// The function or variable to blame in messages.
    pub user: &'a str,
    layout: Layout,
    folder: Builder,
    labels: FxHashMap<Block, u64>,
}

impl<'a> Constants<'a> {
    pub fn new(source: &'a Source, symbols: &'a [Symbol], user: &'a str) -> Self {
        let (layout, folder) = (source.module.layout(), Builder::new(source.module.context()));
        Self { source, symbols, user, layout, folder, labels: FxHashMap::default() }
    }

    fn failure(&self, cause: String) -> Error {
        Error::Compile { name: self.user.to_owned(), cause }
    }

    pub fn unsupported(&self, what: &str) -> Error {
        self.failure(format!("{what} is not supported"))
    }

    pub fn missing(&self, symbol: &Symbol) -> Error {
        if is_segment_bound(symbol.assembler_name().as_bytes()) {
            let (name, reason) = (&symbol.name, "compiled code and large variables lie apart from the rest");
            return self.failure(format!("the linker's symbol `{name}` is not supported, because {reason}"));
        }
        Error::MissingSymbol { symbol: symbol.name.clone(), user: self.user.to_owned() }
    }

    /// Splits a pointer into a symbol and an offset, if it has that form.
    pub fn locate(&mut self, mut pointer: Value) -> Result<Option<(usize, u64)>> {
        let mut offset = 0u64;
        loop {
            pointer = match pointer.kind() {
                Kind::LLVMGlobalAliasValueKind => pointer.aliasee(),
                Kind::LLVMConstantExprValueKind
                    if pointer.constant_opcode() == Opcode::LLVMGetElementPtr && pointer.ty().is_pointer() =>
                {
                    offset = offset.wrapping_add(self.element_offset(pointer)?);
                    pointer.operand(0)
                }
                _ if pointer.is_function_wrapper() => pointer.operand(0),
                _ => {
                    return Ok(self.source.indices.get(&pointer).map(|&symbol| (symbol, offset)));
                }
            }
        }
    }

    /// An address in the image at which a function can be called. `None` for a null pointer.
    pub fn callable(&mut self, function: Value) -> Result<Option<u64>> {
        match self.evaluate(function)?.in_image() {
            Some(Sum { number, images: 1, .. }) => Ok(Some(number)),
            Some(Sum { number: 0, images: 0, .. }) => Ok(None),
            _ => Err(self.unsupported("this kind of function")),
        }
    }

    /// The value of a pointer or of an integer of up to 64 bits.
    fn evaluate(&mut self, value: Value) -> Result<Sum> {
        if let Some((symbol, offset)) = self.locate(value)? {
            let symbol = &self.symbols[symbol];
            return match symbol.place {
                Place::Function(_, at) | Place::Near(at) | Place::Far(at) => {
                    Ok(Sum { images: 1, ..Sum::plain(at.wrapping_add(offset)) })
                }
                Place::Imported { .. } => Ok(Sum { import: Some(symbol.place), ..Sum::plain(offset) }),
                Place::Null => Ok(Sum::plain(offset)),
                Place::Missing => Err(self.missing(symbol)),
                Place::ThreadLocal { .. } => Err(self.unsupported("a thread-local's address inside a constant")),
            };
        }
        let bits = self.scalar_bits(value.ty())?;
        let sum = match value.kind() {
            Kind::LLVMConstantIntValueKind => Sum::plain(value.unsigned()),
            Kind::LLVMGlobalAliasValueKind => self.evaluate(value.aliasee())?,
            Kind::LLVMBlockAddressValueKind => Sum::plain(self.label(value.labelled_block())),
            Kind::LLVMConstantExprValueKind => self.compute(value)?,
            _ if is_blank(value) => Sum::plain(0),
            _ => return Err(self.unsupported("this kind of constant")),
        };
        Ok(Sum { number: sum.number & (u64::MAX >> (64 - bits)), ..sum })
    }

    fn number(&mut self, value: Value) -> Result<u64> {
        let sum = self.evaluate(value)?;
        sum.is_plain().then_some(sum.number).ok_or_else(|| self.unrelocatable())
    }

    fn unrelocatable(&self) -> Error {
        self.unsupported("arithmetic on addresses that no relocation can do")
    }

    fn scalar_bits(&self, ty: Type) -> Result<u64> {
        let is_scalar = matches!(ty.kind(), TypeKind::LLVMIntegerTypeKind | TypeKind::LLVMPointerTypeKind);
        (is_scalar.then(|| self.layout.bits(ty)).filter(|&bits| bits <= 64))
            .ok_or_else(|| self.unsupported("a constant expression that is not a pointer or a word"))
    }

    fn compute(&mut self, expression: Value) -> Result<Sum> {
        let left = self.evaluate(expression.operand(0))?;
        Ok(match expression.constant_opcode() {
            Opcode::LLVMAdd => match self.evaluate(expression.operand(1))? {
                right if left.import.is_some() && right.import.is_some() => return Err(self.unrelocatable()),
                right => Sum {
                    number: left.number.wrapping_add(right.number),
                    images: left.images + right.images,
                    import: left.import.or(right.import),
                },
            },
            Opcode::LLVMSub => {
                let right = self.evaluate(expression.operand(1))?;
                let both = if right.is_plain() { Some((left, right)) } else { left.in_image().zip(right.in_image()) };
                let (left, right) = both.ok_or_else(|| self.unrelocatable())?;
                Sum { number: left.number.wrapping_sub(right.number), images: left.images - right.images, ..left }
            }
            Opcode::LLVMXor => Sum::plain(self.number(expression.operand(0))? ^ self.number(expression.operand(1))?),
            Opcode::LLVMGetElementPtr => {
                Sum { number: left.number.wrapping_add(self.element_offset(expression)?), ..left }
            }
            Opcode::LLVMTrunc
            | Opcode::LLVMPtrToInt
            | Opcode::LLVMPtrToAddr
            | Opcode::LLVMIntToPtr
            | Opcode::LLVMBitCast
            | Opcode::LLVMAddrSpaceCast => left,
            other => return Err(self.unsupported(&format!("the constant expression {other:?}"))),
        })
    }

    fn element_offset(&mut self, expression: Value) -> Result<u64> {
        let (mut ty, mut offset) = (expression.indexed_type(), 0u64);
        for (depth, index) in expression.operands().skip(1).enumerate() {
            let spare = 64 - self.scalar_bits(index.ty())?;
            let index = ((self.number(index)? << spare) as i64 >> spare) as u64;
            let step;
            (step, ty) = match depth {
                0 => (index.wrapping_mul(self.layout.size(ty)), ty),
                _ => self.member(ty, index),
            };
            offset = offset.wrapping_add(step);
        }
        Ok(offset)
    }

    /// The offset and the type of a field or an element.
    fn member(&self, ty: Type, index: u64) -> (u64, Type) {
        if ty.kind() == TypeKind::LLVMStructTypeKind {
            return (self.layout.field_offset(ty, index as u32), ty.field(index as u32));
        }
        (index.wrapping_mul(self.layout.size(ty.element())), ty.element())
    }

    /// The number that stands for a label's address.
    pub fn label(&mut self, block: Block) -> u64 {
        if !self.labels.contains_key(&block) {
            let function = block.function();
            for (block, number) in goto_targets(function).into_iter().chain(function.blocks()).zip(1..) {
                self.labels.entry(block).or_insert(number);
            }
        }
        self.labels[&block]
    }

    /// Writes a constant into zeroed memory at an address.
    pub fn write(&mut self, value: Value, at: u64, out: &mut Writer) -> Result<()> {
        let ty = value.ty();
        match value.kind() {
            _ if is_blank(value) => {}
            Kind::LLVMConstantDataArrayValueKind | Kind::LLVMConstantDataVectorValueKind => {
                out(at, Piece::Bits(value.raw_data())).map_err(|cause| self.failure(cause))?;
            }
            _ if ty.kind() == TypeKind::LLVMVectorTypeKind => {
                let bits = self.layout.bits(ty.element());
                for (index, element) in (0..).map_while(|index| value.element(index)).enumerate() {
                    self.write_bits(element, 8 * at + index as u64 * bits, out)?;
                }
            }
            _ if value.is_aggregate() => {
                for (index, member) in (0..).zip(value.operands()) {
                    self.write(member, at + self.member(ty, index).0, out)?;
                }
            }
            _ => self.write_bits(value, 8 * at, out)?,
        }
        Ok(())
    }

    /// Writes a scalar of any width at any bit, as vectors pack their elements without gaps.
    fn write_bits(&mut self, mut value: Value, start: u64, out: &mut Writer) -> Result<()> {
        let (context, bits) = (self.source.module.context(), self.layout.bits(value.ty()));
        if value.kind() == Kind::LLVMConstantFPValueKind {
            value = value.bit_cast(context.integer(bits as u32));
        }
        for done in (0..bits).step_by(64) {
            let mut word = value;
            if bits > 64 && value.kind() == Kind::LLVMConstantIntValueKind {
                word = self.folder.binary(Opcode::LLVMLShr, value, value.ty().constant(done));
                word = self.folder.cast(Opcode::LLVMTrunc, word, context.integer(64));
            }
            let sum = if is_blank(word) { Sum::plain(0) } else { self.evaluate(word)? };
            let shifted = (u128::from(sum.number) << (start % 8)).to_le_bytes();
            let piece = match (sum.images, sum.import) {
                (0, None) => Piece::Bits(&shifted[..(start % 8 + (bits - done).min(64)).div_ceil(8) as usize]),
                (0, Some(import)) if bits == 64 => Piece::Pointer(import, sum.number),
                (1, None) if bits == 64 => Piece::Pointer(Place::Near(0), sum.number),
                _ => return Err(self.unrelocatable()),
            };
            out((start + done) / 8, piece).map_err(|cause| self.failure(cause))?;
        }
        Ok(())
    }
}

/// Whether zeroed memory holds this constant.
fn is_blank(value: Value) -> bool {
    matches!(value.kind(), Kind::LLVMUndefValueValueKind | Kind::LLVMPoisonValueKind) || value.is_null()
}
