//! What the caller says of the new code, and the maps from old addresses to new ones that follow.

use crate::arch::Arch;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub type Span = Range<u64>;

/// How a run of new code relates to the old code that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The old instructions, byte for byte.
    Copied,
    /// It does the work of one old instruction. If that is a call, so is its last instruction.
    Replaced,
    /// It has no original, such as a counter or a jump, and runs just before the old instruction.
    Added,
}

/// A stretch of new code with one origin.
#[derive(Clone, Debug)]
pub struct Run {
    pub new: Span,
    /// Not empty. For added code only its start counts.
    pub old: Span,
    pub kind: Kind,
    /// For a callee's code, the call that it stands in for. Such code runs without a return address
    /// on the stack, and its callee is among the functions.
    pub inlined_at: Option<Span>,
}

/// The copy of a function. The original stays where it is, and may run. A function that was only
/// inlined into others has no fragments.
pub struct Function<'a> {
    /// Its symbol, which names it if the debug information does not.
    pub name: Option<&'a [u8]>,
    /// The original's parts; the first begins with the entry.
    pub old: Vec<Span>,
    pub fragments: Vec<Span>,
    /// Where calls of the copy lead.
    pub new_entry: u64,
    /// By address, covering the fragments.
    pub runs: Vec<Run>,
    /// Old code that only leads to the copy. Each ends with the forwarding jump that was written over it.
    pub forwards: Vec<Span>,
    /// Whether `.eh_frame` describes the copy, so that `.debug_frame` need not.
    pub has_unwind_table: bool,
}

impl Function<'_> {
    pub fn has_copy(&self) -> bool {
        !self.fragments.is_empty()
    }
    pub fn entry(&self) -> u64 {
        self.old[0].start
    }
}

/// Where in its function a forwarding jump is.
#[derive(Clone, Copy)]
pub struct Place {
    pub is_entry: bool,
    pub is_last: bool,
}

/// The copied functions, with indexes to find them by old address and by name.
pub struct Code<'a> {
    pub arch: &'a Arch,
    pub functions: &'a [Function<'a>],
    /// The old parts with their functions, by address.
    parts: Vec<(Span, usize)>,
    /// By address.
    forwards: Vec<(Span, Place)>,
    /// `None` for a name that several have.
    by_name: FxHashMap<&'a [u8], Option<usize>>,
    old: Span,
}

impl<'a> Code<'a> {
    pub fn new(arch: &'a Arch, functions: &'a [Function<'a>], old: Span) -> Self {
        let (mut parts, mut forwards, mut by_name) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (index, function) in functions.iter().enumerate() {
            if let Some(name) = function.name {
                by_name.entry(name).and_modify(|one| *one = None).or_insert(Some(index));
            }
            parts.extend(function.old.iter().map(|part| (part.clone(), index)));
            forwards.extend(function.forwards.iter().map(|span| {
                let is_last = !function.old.iter().any(|part| part.contains(&span.end));
                (span.clone(), Place { is_entry: span.start == function.entry(), is_last })
            }));
        }
        parts.sort_unstable_by_key(|part| part.0.start);
        forwards.sort_unstable_by_key(|forward| forward.0.start);
        Self { arch, functions, parts, forwards, by_name, old }
    }

    /// Linkers put what describes discarded code at or near zero, from where it may reach into real code.
    fn touching<'s, T>(&self, sorted: &'s [(Span, T)], span: &Span) -> &'s [(Span, T)] {
        let rest = &sorted[sorted.partition_point(|item| item.0.end <= span.start)..];
        &rest[..rest.partition_point(|item| item.0.start < span.end && self.old.contains(&span.start))]
    }

    pub fn parts_in(&self, span: &Span) -> &[(Span, usize)] {
        self.touching(&self.parts, span)
    }

    pub fn forwards_in(&self, span: &Span) -> &[(Span, Place)] {
        self.touching(&self.forwards, span)
    }

    pub fn function_at(&self, old: u64) -> Option<usize> {
        self.parts_in(&(old..old.saturating_add(1))).first().map(|part| part.1)
    }

    pub fn function_named(&self, symbol: &[u8]) -> Option<usize> {
        *self.by_name.get(symbol)?
    }

    /// If the run is inlined code: the call that it replaces, and the number of the callee.
    pub fn inlining(&self, run: &Run) -> Option<(Span, usize)> {
        Some((run.inlined_at.clone()?, self.function_at(run.old.start)?))
    }

    /// The callees in a function's copy, by the address of their calls.
    pub fn inlined_in(&self, function: &Function) -> Vec<Inlined> {
        let mut runs: Vec<_> = function.runs.iter().filter_map(|run| Some((self.inlining(run)?, run))).collect();
        runs.sort_by_key(|((call, callee), _)| (call.start, *callee));
        let group = |runs: &[((Span, usize), &Run)]| {
            let (call, callee) = runs[0].0.clone();
            Inlined { call, callee, map: Map::new(runs.iter().map(|(_, run)| (run.old.clone(), *run, run.kind))) }
        };
        runs.chunk_by(|a, b| a.0 == b.0).map(group).collect()
    }
}

pub struct Inlined {
    pub call: Span,
    pub callee: usize,
    pub map: Map,
}

struct Segment {
    /// As long as `new`, or else one byte for which all of `new` stands.
    old: Span,
    new: Span,
    /// The greatest end of this and all earlier segments.
    reach: u64,
    kind: Kind,
}

/// Where the code of one function went. An address may go to several places, or to none.
pub struct Map {
    segments: Vec<Segment>,
}

impl Map {
    /// While a callee's code runs, its caller is where it would be during the call: at its last byte.
    pub fn of(function: &Function) -> Self {
        Self::new(function.runs.iter().map(|run| match &run.inlined_at {
            Some(call) => (call.end - 1..call.end, run, Kind::Added),
            None => (run.old.clone(), run, run.kind),
        }))
    }

    fn new<'r>(runs: impl Iterator<Item = (Span, &'r Run, Kind)>) -> Self {
        let mut segments: Vec<Segment> = Vec::new();
        let mut add = |old: Span, new: Span, kind| match segments.last_mut() {
            Some(last)
                if [last.kind, kind] == [Kind::Copied; 2] && (last.old.end, last.new.end) == (old.start, new.start) =>
            {
                (last.old.end, last.new.end) = (old.end, new.end)
            }
            _ if new.is_empty() => {}
            _ => segments.push(Segment { old, new, reach: 0, kind }),
        };
        for (old, Run { new, .. }, kind) in runs {
            match kind {
                Kind::Copied | Kind::Replaced if old.end - old.start == new.end - new.start => {
                    add(old, new.clone(), Kind::Copied)
                }
                Kind::Added => add(old.start..old.start + 1, new.clone(), kind),
                // Debuggers look up a caller one byte before its return address, and compilers end
                // there the ranges of what the call destroys.
                _ => {
                    add(old.start..old.start + 1, new.start..new.end - 1, kind);
                    add(old.end - 1..old.end, new.end - 1..new.end, Kind::Copied);
                }
            }
        }
        segments.sort_unstable_by_key(|segment| (segment.old.start, segment.new.start));
        let mut reach = 0;
        for segment in &mut segments {
            reach = segment.old.end.max(reach);
            segment.reach = reach;
        }
        Self { segments }
    }

    fn images(&self, old: Span) -> impl Iterator<Item = (Span, Kind)> {
        let rest = &self.segments[self.segments.partition_point(|segment| segment.reach <= old.start)..];
        rest.iter().take_while(move |segment| segment.old.start < old.end).filter_map(move |segment| {
            let (start, end) = (old.start.max(segment.old.start), old.end.min(segment.old.end));
            let new = || segment.new.start + (start - segment.old.start)..segment.new.end - (segment.old.end - end);
            (start < end).then(|| (new(), segment.kind))
        })
    }

    /// All the new code for the old, by address.
    pub fn spans(&self, old: &[Span]) -> Vec<Span> {
        merged(old.iter().flat_map(|span| self.images(span.clone())).map(|image| image.0).collect())
    }

    /// Like [`Self::spans`], but the copy of the old code's first instruction comes first, as debuggers
    /// take that for the scope's entry.
    pub fn scope(&self, old: &[Span]) -> Vec<Span> {
        let mut spans = self.spans(old);
        if let Some(entry) = old.first().and_then(|first| self.start_of(first.start))
            && let Some(index) = spans.iter().position(|span| span.contains(&entry))
        {
            let end = std::mem::replace(&mut spans[index].end, entry);
            spans.insert(0, entry..end);
            spans.retain(|span| !span.is_empty());
        }
        spans
    }

    /// Where the first copy of an instruction begins.
    pub fn start_of(&self, old: u64) -> Option<u64> {
        let images = self.images(old..old.saturating_add(1));
        images.min_by_key(|(new, kind)| (*kind == Kind::Added, new.start)).map(|(new, _)| new.start)
    }

    /// Where each copy of an instruction begins.
    pub fn starts_of(&self, old: u64) -> impl Iterator<Item = u64> {
        self.images(old..old.saturating_add(1)).filter(|image| image.1 != Kind::Added).map(|(new, _)| new.start)
    }
}

/// Sorted, and joined where they meet.
pub fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let meet = next.start <= last.end;
        if meet {
            last.end = last.end.max(next.end);
        }
        meet
    });
    spans
}

#[cfg(test)]
#[allow(clippy::single_range_in_vec_init)]
mod tests {
    use super::*;

    fn map() -> Map {
        let run = |new, old, kind| Run { new, old, kind, inlined_at: None };
        let runs = vec![
            run(1000..1010, 120..130, Kind::Copied),
            run(1010..1012, 100..101, Kind::Added),
            run(1012..1022, 100..110, Kind::Copied),
            run(1022..1028, 110..115, Kind::Replaced),
            Run { inlined_at: Some(115..120), ..run(1028..1040, 500..512, Kind::Copied) },
            run(1040..1050, 120..130, Kind::Copied),
        ];
        Map::of(&Function {
            name: None,
            old: vec![100..130],
            fragments: vec![1000..1050],
            new_entry: 1012,
            runs,
            forwards: Vec::new(),
            has_unwind_table: true,
        })
    }

    #[test]
    fn a_scope_begins_with_its_entry_and_covers_every_copy() {
        assert_eq!(map().scope(&[100..130]), [1012..1050, 1000..1012]);
        assert_eq!(map().spans(&[125..127]), [1005..1007, 1045..1047]);
    }

    #[test]
    fn what_a_call_destroys_ends_before_its_last_byte() {
        assert_eq!(map().spans(&[105..114]), [1017..1027]);
        assert_eq!(map().spans(&[115..119]), []);
        assert_eq!(map().spans(&[115..120]), [1028..1040]);
        assert_eq!(map().starts_of(114).collect::<Vec<_>>(), [1027]);
        assert_eq!(map().starts_of(119).count(), 0);
    }
}
