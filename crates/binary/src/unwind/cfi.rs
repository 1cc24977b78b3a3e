//! Runs the call frame instructions of an FDE.
//!
//! They describe a table with a row for each address. A row tells how to find the canonical frame address (CFA), and
//! from that each register of the caller. Here equal sets of rules get one number, so that rows are cheap to compare.

use super::eh_frame::{EhFrameSection, Fde};
use gimli::{CallFrameInstruction as Step, Register, UnwindExpression};
use hotcold_ids::InputAddr;
use hotcold_isa::{UNWIND_COLUMNS as COLUMNS, Unwinding};
use rustc_hash::FxHashMap;

const REMEMBERED_LIMIT: usize = 1024;

type Failure = &'static str;
const UNUSUAL: Failure = "it has an unusual rule";

/// How to find the canonical frame address: the stack pointer before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cfa {
    Offset { register: u8, offset: i32 },
    Expression(u16),
}

/// How to find the value that a register has in the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// As after a call: the return address is on the stack, and other registers are unchanged.
    Initial,
    Undefined,
    Same,
    /// Saved so many slots from the frame address.
    Slot(i16),
    SlotAddress(i16),
    Register(u8),
    Expression(u16),
    ValueExpression(u16),
}

pub type Rules = [Rule; COLUMNS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub cfa: Cfa,
    /// An index into [`Rows::rules`].
    pub rules: u32,
    /// The bytes of arguments that are pushed for a call. The unwinder pops them before it lands.
    pub args_size: u32,
}

impl Row {
    /// The row at a function's first instruction.
    pub fn at_entry(abi: &Unwinding) -> Self {
        Self { cfa: Cfa::Offset { register: abi.stack_pointer, offset: abi.cfa_at_entry }, rules: 0, args_size: 0 }
    }

    /// The same row after `bytes` more were pushed.
    pub fn deeper(mut self, abi: &Unwinding, bytes: i32) -> Self {
        if let Cfa::Offset { register, offset } = &mut self.cfa
            && *register == abi.stack_pointer
        {
            *offset = offset.saturating_add(bytes);
        }
        self
    }
}

/// What the rows of one function refer to.
pub struct Rows<'a> {
    pub rules: Vec<Rules>,
    pub expressions: Vec<&'a [u8]>,
}

impl Default for Rows<'_> {
    fn default() -> Self {
        Self { rules: vec![[Rule::Initial; COLUMNS]], expressions: Vec::new() }
    }
}

struct Machine<'r, 'a> {
    abi: &'r Unwinding,
    rows: &'r mut Rows<'a>,
    frames: &'r EhFrameSection<'a>,
    slot_factor: i64,
    row: Row,
    rules: Rules,
    rules_changed: bool,
    initial: Rules,
    remembered: Vec<(Row, Rules)>,
    /// Only functions with many different sets of rules need it.
    index: FxHashMap<Rules, u32>,
}

impl<'a> Rows<'a> {
    /// Appends each address at which the row changes, with the new row.
    pub fn evaluate(
        &mut self,
        abi: &Unwinding,
        frames: &EhFrameSection<'a>,
        fde: &Fde<'a>,
        out: &mut Vec<(InputAddr, Row)>,
    ) -> Result<(), Failure> {
        let cie = fde.cie();
        if cie.code_alignment_factor() != abi.code_alignment
            || cie.return_address_register().0 != abi.return_address.into()
        {
            return Err(UNUSUAL);
        }
        let mut rules = [Rule::Initial; COLUMNS];
        rules[usize::from(abi.return_address)] = Rule::Undefined;
        let mut machine = Machine {
            abi,
            rows: self,
            frames,
            slot_factor: cie.data_alignment_factor(),
            row: Row { cfa: Cfa::Offset { register: 0, offset: 0 }, ..Row::at_entry(abi) },
            rules,
            rules_changed: true,
            initial: rules,
            remembered: Vec::new(),
            index: FxHashMap::default(),
        };
        let mut steps = cie.instructions(&frames.section, &frames.bases);
        while let Some(step) = steps.next().map_err(|_| UNUSUAL)? {
            machine.run(step)?;
        }
        machine.initial = machine.rules;
        let mut address = fde.initial_address();
        let mut steps = fde.instructions(&frames.section, &frames.bases);
        while let Some(step) = steps.next().map_err(|_| UNUSUAL)? {
            if let Step::AdvanceLoc { delta } = step {
                if address + u64::from(delta) >= fde.end_address() {
                    break;
                }
                out.push((InputAddr::new(address as u32), machine.finish_row()));
                address += u64::from(delta);
            } else {
                machine.run(step)?;
            }
        }
        out.push((InputAddr::new(address as u32), machine.finish_row()));
        Ok(())
    }
}

fn column(register: Register) -> Result<u8, Failure> {
    if usize::from(register.0) < COLUMNS { Ok(register.0 as u8) } else { Err(UNUSUAL) }
}

fn narrow<T: TryFrom<i64>>(value: i64) -> Result<T, Failure> {
    value.try_into().map_err(|_| UNUSUAL)
}

impl Machine<'_, '_> {
    const SEARCHED_RULES: usize = 16;

    fn finish_row(&mut self) -> Row {
        if std::mem::take(&mut self.rules_changed) {
            let known = &mut self.rows.rules;
            let next = known.len() as u32;
            self.row.rules = match known.iter().take(Self::SEARCHED_RULES).position(|rules| *rules == self.rules) {
                Some(found) => found as u32,
                None if known.len() < Self::SEARCHED_RULES => next,
                None => *self.index.entry(self.rules).or_insert(next),
            };
            if self.row.rules == next {
                known.push(self.rules);
            }
        }
        self.row
    }

    fn slot(&self, factored: i64) -> Result<i16, Failure> {
        let bytes = factored
            .checked_mul(self.slot_factor)
            .filter(|bytes| bytes % self.abi.data_alignment == 0)
            .ok_or(UNUSUAL)?;
        narrow(bytes / self.abi.data_alignment)
    }

    fn expression(&mut self, expression: UnwindExpression<usize>) -> Result<u16, Failure> {
        let bytes = expression.get(&self.frames.section).map_err(|_| UNUSUAL)?;
        let mut operations =
            bytes.operations(gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 });
        if bytes.0.slice().contains(&(gimli::DW_OP_breg0.0 + self.abi.return_address)) {
            while let Some(operation) = operations.next().map_err(|_| UNUSUAL)? {
                if matches!(operation, gimli::Operation::RegisterOffset { register, .. } if register.0 == self.abi.return_address.into())
                {
                    return Err("it depends on the instruction's address");
                }
            }
        }
        self.rows.expressions.push(bytes.0.slice());
        narrow(self.rows.expressions.len() as i64 - 1)
    }

    fn set(&mut self, register: Register, rule: Rule) -> Result<(), Failure> {
        let column = column(register)?;
        self.rules[usize::from(column)] =
            if column == self.abi.return_address && rule == Rule::Slot(self.abi.return_address_slot) {
                Rule::Initial
            } else {
                rule
            };
        self.rules_changed = true;
        Ok(())
    }

    fn set_cfa(&mut self, register: Option<Register>, offset: Option<i64>) -> Result<(), Failure> {
        let old = match self.row.cfa {
            Cfa::Offset { register, offset } => Ok((register, offset)),
            Cfa::Expression(_) => Err(UNUSUAL),
        };
        let register = register.map_or(old.map(|old| old.0), column)?;
        self.row.cfa = Cfa::Offset { register, offset: offset.map_or(old.map(|old| old.1), narrow)? };
        // A negative offset can be written only as a number of slots.
        let is_odd = |offset: i32| offset < 0 && i64::from(offset) % self.abi.data_alignment != 0;
        if matches!(self.row.cfa, Cfa::Offset { offset, .. } if is_odd(offset)) { Err(UNUSUAL) } else { Ok(()) }
    }

    fn run(&mut self, step: Step<usize>) -> Result<(), Failure> {
        match step {
            Step::DefCfa { register, offset } => self.set_cfa(Some(register), Some(offset as i64))?,
            Step::DefCfaSf { register, factored_offset } => {
                self.set_cfa(Some(register), Some(factored_offset.saturating_mul(self.slot_factor)))?
            }
            Step::DefCfaRegister { register } => self.set_cfa(Some(register), None)?,
            Step::DefCfaOffset { offset } => self.set_cfa(None, Some(offset as i64))?,
            Step::DefCfaOffsetSf { factored_offset } => {
                self.set_cfa(None, Some(factored_offset.saturating_mul(self.slot_factor)))?
            }
            Step::DefCfaExpression { expression } => self.row.cfa = Cfa::Expression(self.expression(expression)?),
            Step::Undefined { register } => self.set(register, Rule::Undefined)?,
            Step::SameValue { register } => self.set(register, Rule::Same)?,
            Step::Offset { register, factored_offset } => {
                self.set(register, Rule::Slot(self.slot(factored_offset as i64)?))?
            }
            Step::OffsetExtendedSf { register, factored_offset } => {
                self.set(register, Rule::Slot(self.slot(factored_offset)?))?
            }
            Step::ValOffset { register, factored_offset } => {
                self.set(register, Rule::SlotAddress(self.slot(factored_offset as i64)?))?
            }
            Step::ValOffsetSf { register, factored_offset } => {
                self.set(register, Rule::SlotAddress(self.slot(factored_offset)?))?
            }
            Step::Register { dest_register, src_register } => {
                self.set(dest_register, Rule::Register(column(src_register)?))?
            }
            Step::Expression { register, expression } => {
                let rule = Rule::Expression(self.expression(expression)?);
                self.set(register, rule)?;
            }
            Step::ValExpression { register, expression } => {
                let rule = Rule::ValueExpression(self.expression(expression)?);
                self.set(register, rule)?;
            }
            Step::Restore { register } => self.set(register, self.initial[usize::from(column(register)?)])?,
            Step::RememberState if self.remembered.len() < REMEMBERED_LIMIT => {
                self.remembered.push((self.row, self.rules))
            }
            Step::RestoreState => {
                // Unwinders disagree on whether the size of arguments is part of the state.
                (self.row, self.rules) =
                    self.remembered.pop().filter(|(row, _)| row.args_size == self.row.args_size).ok_or(UNUSUAL)?;
                self.rules_changed = true;
            }
            Step::ArgsSize { size } => self.row.args_size = narrow(size as i64)?,
            Step::Nop => {}
            _ => return Err(UNUSUAL),
        }
        Ok(())
    }
}
