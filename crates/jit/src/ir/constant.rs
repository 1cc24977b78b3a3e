//! Evaluates constants, now that every symbol has an address.

use rustc_hash::FxHashMap;

use super::source::Source;
use crate::error::{Error, Result};
use crate::llvm::{Block, Builder, Kind, Layout, Opcode, Type, TypeKind, Value};
use crate::program::{Place, Symbol};

/// The blocks that a function's computed gotos can reach, each once.
///
/// A function has a body for each tier but only one set of data. So the value of a label is its
/// position in this list, counted from one, and each body has a table of its own addresses.
pub fn goto_targets(function: Value) -> Vec<Block> {
    let mut seen = rustc_hash::FxHashSet::default();
    (function.blocks())
        .filter(|block| block.terminator().opcode() == Opcode::LLVMIndirectBr)
        .flat_map(Block::successors)
        .filter(|&target| seen.insert(target))
        .collect()
}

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
        let (layout, folder) = (source.module.layout(), source.module.builder());
        Self { source, symbols, user, layout, folder, labels: FxHashMap::default() }
    }

    pub fn unsupported(&self, what: &str) -> Error {
        Error::Compile { name: self.user.to_owned(), cause: format!("{what} is not supported") }
    }

    pub fn missing(&self, symbol: &Symbol) -> Error {
        Error::MissingSymbol { symbol: symbol.name.clone(), user: self.user.to_owned() }
    }

    /// Splits a pointer into a symbol and an offset, if it has that form.
    pub fn locate(&mut self, mut pointer: Value) -> Result<Option<(usize, u64)>> {
        let mut offset = 0u64;
        loop {
            pointer = match pointer.kind() {
                Kind::LLVMGlobalAliasValueKind => pointer.aliasee(),
                Kind::LLVMConstantExprValueKind
                    if pointer.constant_opcode() == Opcode::LLVMGetElementPtr
                        && pointer.ty().kind() == TypeKind::LLVMPointerTypeKind =>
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

    /// The value of a pointer or of an integer of up to 64 bits.
    pub fn evaluate(&mut self, value: Value) -> Result<u64> {
        if let Some((symbol, offset)) = self.locate(value)? {
            let symbol = &self.symbols[symbol];
            return match symbol.place {
                Place::Function(_, at) | Place::Near(at) | Place::Far(at) | Place::Imported(at) => {
                    Ok(at.wrapping_add(offset))
                }
                Place::Missing => Err(self.missing(symbol)),
                _ => Err(self.unsupported("a thread-local's address inside a constant")),
            };
        }
        let bits = self.scalar_bits(value.ty())?;
        let number = match value.kind() {
            Kind::LLVMConstantIntValueKind => value.unsigned(),
            Kind::LLVMGlobalAliasValueKind => self.evaluate(value.aliasee())?,
            Kind::LLVMBlockAddressValueKind => self.label(value.labelled_block()),
            Kind::LLVMConstantExprValueKind => self.compute(value)?,
            _ if is_blank(value) => 0,
            _ => return Err(self.unsupported("this kind of constant")),
        };
        Ok(number & (u64::MAX >> (64 - bits)))
    }

    fn scalar_bits(&self, ty: Type) -> Result<u64> {
        let is_scalar = matches!(ty.kind(), TypeKind::LLVMIntegerTypeKind | TypeKind::LLVMPointerTypeKind);
        (is_scalar.then(|| self.layout.bits(ty)).filter(|&bits| bits <= 64))
            .ok_or_else(|| self.unsupported("a constant expression that is not a pointer or a word"))
    }

    fn compute(&mut self, expression: Value) -> Result<u64> {
        let left = self.evaluate(expression.operand(0))?;
        Ok(match expression.constant_opcode() {
            Opcode::LLVMAdd => left.wrapping_add(self.evaluate(expression.operand(1))?),
            Opcode::LLVMSub => left.wrapping_sub(self.evaluate(expression.operand(1))?),
            Opcode::LLVMXor => left ^ self.evaluate(expression.operand(1))?,
            Opcode::LLVMGetElementPtr => left.wrapping_add(self.element_offset(expression)?),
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
            let index = ((self.evaluate(index)? << spare) as i64 >> spare) as u64;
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

    fn label(&mut self, block: Block) -> u64 {
        if !self.labels.contains_key(&block) {
            let function = block.function();
            for (block, number) in goto_targets(function).into_iter().chain(function.blocks()).zip(1..) {
                self.labels.entry(block).or_insert(number);
            }
        }
        self.labels[&block]
    }

    /// Writes a constant into zeroed memory.
    pub fn write(&mut self, value: Value, out: &mut [u8]) -> Result<()> {
        let ty = value.ty();
        match value.kind() {
            _ if is_blank(value) => {}
            Kind::LLVMConstantDataArrayValueKind | Kind::LLVMConstantDataVectorValueKind => {
                out[..value.raw_data().len()].copy_from_slice(value.raw_data());
            }
            _ if ty.kind() == TypeKind::LLVMVectorTypeKind => {
                let bits = self.layout.bits(ty.element());
                for (index, element) in (0..).map_while(|index| value.element(index)).enumerate() {
                    self.write_bits(element, index as u64 * bits, out)?;
                }
            }
            _ if value.is_aggregate() => {
                for (index, member) in (0..).zip(value.operands()) {
                    self.write(member, &mut out[self.member(ty, index).0 as usize..])?;
                }
            }
            _ => self.write_bits(value, 0, out)?,
        }
        Ok(())
    }

    /// Writes a scalar of any width at any bit, as vectors pack their elements without gaps.
    fn write_bits(&mut self, mut value: Value, start: u64, out: &mut [u8]) -> Result<()> {
        let (context, bits) = (self.source.module.context(), self.layout.bits(value.ty()));
        if value.kind() == Kind::LLVMConstantFPValueKind {
            value = value.bit_cast(context.integer(bits as u32));
        }
        for done in (0..bits).step_by(64) {
            let mut word = value;
            if bits > 64 && value.kind() == Kind::LLVMConstantIntValueKind {
                word = self.folder.binary(Opcode::LLVMLShr, value, value.ty().number(done));
                word = self.folder.cast(Opcode::LLVMTrunc, word, context.integer(64));
            }
            let word = if is_blank(word) { 0 } else { self.evaluate(word)? };
            let shifted = (u128::from(word) << (start % 8)).to_le_bytes();
            for (byte, part) in out[((start + done) / 8) as usize..].iter_mut().zip(&shifted[..9]) {
                *byte |= part;
            }
        }
        Ok(())
    }
}

/// Whether zeroed memory holds this constant.
fn is_blank(value: Value) -> bool {
    matches!(value.kind(), Kind::LLVMUndefValueValueKind | Kind::LLVMPoisonValueKind) || value.is_null()
}
