//! The entries of the copies, with those of the callees that were inlined into them.

use super::buffer::NewEntry;
use super::context::{Context, IMPORT, Inlining, Instance, SYMBOL, register};
use super::writer::Writer;
use crate::code::{Inlined, Map, Span};
use crate::error::{Damage, Result};
use crate::file::Reader;
use crate::lines::{row_at, within};
use crate::read::{Die, Entry, Source};
use gimli::{DwTag, EntriesRaw, Register, constants as dw};
use rustc_hash::FxHashMap;

/// Far more than compilers nest, and far less than a thread's stack holds.
const DEPTH_LIMIT: isize = 400;

pub type Entries<'a> = EntriesRaw<'a, Reader<'a>>;
type Arguments<'a> = Vec<(Register, &'a Source<'a>, Reader<'a>)>;

/// The inlined callees of one copy. Each is written as a child of the innermost scope around its call.
#[derive(Default)]
pub struct Callees<'a> {
    caller: usize,
    /// By the address of the call. Taken when written.
    waiting: Vec<(u64, Option<Inlined>)>,
    /// By return address.
    arguments: FxHashMap<u64, Arguments<'a>>,
}

fn is_call(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site)
}

/// The next child of the entry that was read last, or the next after one that was read to its end.
pub fn next_child<'a>(entries: &mut Entries<'a>, parent: &Entry) -> Result<Option<Entry<'a>>> {
    if entries.next_depth() > DEPTH_LIMIT {
        return Err(Damage::Other("its entries are nested too deeply"));
    }
    while entries.next_depth() > parent.depth + 1 {
        if let Some(abbreviation) = entries.read_abbreviation()? {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    let mut child = Entry::null();
    Ok((parent.has_children && entries.read_entry(&mut child)?).then_some(child))
}

pub fn first<'a>(die: Die<'a>) -> Result<(Entries<'a>, Entry<'a>)> {
    let (mut entries, mut entry) = (die.entries()?, Entry::null());
    entries.read_entry(&mut entry)?.then_some((entries, entry)).ok_or(Damage::Other("a reference leads to no entry"))
}

/// Whether a function's child is repeated with it. Functions have their own turn, and most types wait until
/// they are needed.
pub fn belongs_to_function(tag: DwTag) -> bool {
    !matches!(
        tag,
        dw::DW_TAG_subprogram
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_class_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_array_type
            | dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type
            | dw::DW_TAG_const_type
            | dw::DW_TAG_subroutine_type
    )
}

impl<'a> Writer<'_, 'a> {
    pub(super) fn functions(&mut self, functions: &[usize]) -> Result<()> {
        let (plan, home) = (self.plan, self.home);
        for die in functions.iter().flat_map(|&index| plan.entries(home, index)) {
            let repetition = self.next_repetition();
            self.copies.insert(die.key(), repetition);
        }
        for &index in functions {
            let (function, dies) = (&plan.code.functions[index], plan.entries(self.home, index));
            let map = Map::of(function);
            let callees = || {
                let waiting =
                    plan.code.inlined_in(function).into_iter().map(|inlined| (inlined.call.start, Some(inlined)));
                Callees { caller: index, waiting: waiting.collect(), ..Callees::default() }
            };
            for &die in dies {
                let (mut entries, entry) = first(die)?;
                let old = die.source.spans(&entry)?;
                let repetition = self.copies[&die.key()];
                let start = old.first().map_or(0, |first| first.start);
                let code = Instance { function: die, entry: start, repetition, map: &map, inlining: None };
                self.enter_scopes(die)?;
                self.note_name(die);
                self.entry(&mut entries, &entry, &Context { source: die.source, code: Some(&code) }, &mut callees())?;
            }
            // With line tables alone, a function has an entry only if something was inlined into it.
            if dies.is_empty() && function.runs.iter().any(|run| run.inlined_at.is_some()) {
                self.leave_scopes(0);
                let mut new = NewEntry::new(dw::DW_TAG_subprogram);
                name_by_symbol(&mut new, function.name);
                self.out.cover(&mut new, &map.scope(&function.old));
                self.out.open(new, None);
                self.callees(&mut callees(), &function.old)?;
                self.out.close();
            }
        }
        Ok(())
    }

    /// Repeats an entry with its children, unless it describes code that is not there.
    pub(super) fn entry(
        &mut self,
        entries: &mut Entries<'a>,
        old: &Entry<'a>,
        context: &Context<'_, 'a>,
        callees: &mut Callees<'a>,
    ) -> Result<()> {
        let (source, mut new, mut spans) = (context.source, NewEntry::new(old.tag), Vec::new());
        if is_call(old.tag) {
            return self.call(old, context, callees);
        }
        if old.has_attr(dw::DW_AT_high_pc) || old.has_attr(dw::DW_AT_ranges) {
            spans = source.spans(old)?;
            let covered = context.code.map(|code| code.map.scope(&spans)).unwrap_or_default();
            if covered.is_empty() {
                return Ok(());
            }
            self.out.cover(&mut new, &covered);
        }
        for name in [dw::DW_AT_entry_pc, dw::DW_AT_low_pc].into_iter().take(if spans.is_empty() { 2 } else { 1 }) {
            let address = source.address(old, name).and_then(|address| context.code?.map.start_of(address));
            address.into_iter().for_each(|address| new.address(name, address));
        }
        self.attributes(&mut new, context, old)?;
        self.out.open(new, Some(context.label(old)));
        self.children(entries, old, context, callees)?;
        self.callees(callees, &spans)?;
        self.out.close();
        Ok(())
    }

    fn children(
        &mut self,
        entries: &mut Entries<'a>,
        parent: &Entry<'a>,
        context: &Context<'_, 'a>,
        callees: &mut Callees<'a>,
    ) -> Result<()> {
        let is_code =
            matches!(parent.tag, dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine | dw::DW_TAG_lexical_block);
        while let Some(child) = next_child(entries, parent)? {
            if !is_code || belongs_to_function(child.tag) {
                self.entry(entries, &child, context, callees)?;
            }
        }
        Ok(())
    }

    /// Repeats a call site for each copy of its call. There may be several, or none.
    fn call(&mut self, old: &Entry<'a>, context: &Context<'_, 'a>, callees: &mut Callees<'a>) -> Result<()> {
        let (source, die) = (context.source, Die { source: context.source, offset: old.offset.0 });
        let Some(code) = context.code.filter(|code| code.inlining.is_none()) else { return Ok(()) };
        let names = [(dw::DW_AT_call_return_pc, 1), (dw::DW_AT_low_pc, 1), (dw::DW_AT_call_pc, 0)];
        let Some((name, after, address)) =
            names.iter().find_map(|&(name, after)| Some((name, after, source.address(old, name)?)))
        else {
            return Ok(());
        };
        if after == 1 && !callees.waiting.is_empty() {
            callees.arguments.insert(address, arguments(die)?);
        }
        let mut copies: Vec<_> = code.map.starts_of(address.wrapping_sub(after)).collect();
        // A branch may now do the work of a tail call. A debugger must still know of all, to infer the
        // frames that they leave.
        if copies.is_empty() && (old.has_attr(dw::DW_AT_call_tail_call) || old.has_attr(dw::DW_AT_GNU_tail_call)) {
            copies.push(address.wrapping_sub(after));
        }
        for last in copies {
            let mut new = NewEntry::new(old.tag);
            new.address(name, last.wrapping_add(after));
            self.attributes(&mut new, context, old)?;
            self.out.open(new, None);
            if old.has_children {
                let (mut entries, old) = first(die)?;
                while let Some(child) = next_child(&mut entries, &old)? {
                    let mut parameter = NewEntry::new(child.tag);
                    self.attributes(&mut parameter, context, &child)?;
                    self.out.leaf(parameter, None);
                }
            }
            self.out.close();
        }
        Ok(())
    }

    /// Writes the waiting callees whose calls lay in `spans`.
    fn callees(&mut self, callees: &mut Callees<'a>, spans: &[Span]) -> Result<()> {
        for span in spans {
            let position = |address| callees.waiting.partition_point(|waiting| waiting.0 < address);
            for index in position(span.start)..position(span.end) {
                let Some(inlined) = callees.waiting[index].1.take() else { continue };
                // If one call has several inlined callees, one may be reached through another, with other arguments.
                let is_alone =
                    |index: usize| callees.waiting.get(index).is_none_or(|other| other.0 != inlined.call.start);
                let arguments = callees.arguments.remove(&inlined.call.end);
                let arguments = arguments.filter(|_| is_alone(index.wrapping_sub(1)) && is_alone(index + 1));
                self.inlined(callees.caller, &inlined, arguments.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn inlined(&mut self, caller: usize, inlined: &Inlined, arguments: Arguments<'a>) -> Result<()> {
        let (plan, mut new) = (self.plan, NewEntry::new(dw::DW_TAG_inlined_subroutine));
        let callee = &plan.code.functions[inlined.callee];
        // A breakpoint on the callee goes where its first range begins, and in the original after its prologue.
        let rows = plan
            .home_of(inlined.callee)
            .map_or(&[][..], |home| within(plan.rows(home, inlined.callee), &callee.old[0]));
        let body = rows.iter().find(|row| row.ends_prologue).filter(|row| inlined.map.start_of(row.address).is_some());
        let old: Vec<_> = body.map(|row| row.address..row.address).into_iter().chain(callee.old.clone()).collect();
        self.out.cover(&mut new, &inlined.map.scope(&old));
        if let Some(row) = row_at(plan.rows(self.home, caller), inlined.call.start).filter(|row| row.line != 0)
            && let Some(file) = self.files.number(self.home, row.file.into())
        {
            new.number(dw::DW_AT_call_file, file.into());
            new.number(dw::DW_AT_call_line, row.line.into());
            new.number(dw::DW_AT_call_column, row.column.into());
        }
        let Some(&die) = plan.home_of(inlined.callee).and_then(|home| plan.entries(home, inlined.callee).first())
        else {
            new.reference(dw::DW_AT_abstract_origin, self.want_for_function(inlined.callee, SYMBOL));
            self.out.leaf(new, None);
            return Ok(());
        };
        let (mut entries, old) = first(die)?;
        match old.attr(dw::DW_AT_abstract_origin) {
            Some(origin) => self.attribute(&mut new, &Context::plain(die.source), origin)?,
            None => new.reference(dw::DW_AT_abstract_origin, self.want(die, IMPORT)),
        }
        let mut inlining = Inlining::new(plan.code.arch, die.source, &old);
        inlining.arguments = arguments;
        let (repetition, inlining) = (self.next_repetition(), Some(inlining));
        let code = Instance { function: die, entry: callee.entry(), repetition, map: &inlined.map, inlining };
        self.out.open(new, None);
        self.children(&mut entries, &old, &Context { source: die.source, code: Some(&code) }, &mut Callees::default())?;
        self.hidden_statics(die.source)?;
        self.out.close();
        Ok(())
    }
}

pub fn name_by_symbol(new: &mut NewEntry, symbol: Option<&[u8]>) {
    if let Some(symbol) = symbol {
        new.text(dw::DW_AT_name, symbol);
        new.text(dw::DW_AT_linkage_name, symbol);
    }
}

/// The value that a call site gives for each argument register.
fn arguments(call: Die) -> Result<Arguments> {
    let ((mut entries, entry), mut found) = (first(call)?, Vec::new());
    while let Some(child) = next_child(&mut entries, &entry)? {
        let expression = |name| Some(child.attr_value(name)?.exprloc_value()?.0);
        let place = expression(dw::DW_AT_location).and_then(|place| register(call.source, place));
        let value = expression(dw::DW_AT_call_value).or_else(|| expression(dw::DW_AT_GNU_call_site_value));
        found.extend(place.zip(value).map(|(place, value)| (place, call.source, value)));
    }
    Ok(found)
}
