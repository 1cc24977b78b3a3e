//! What is compiled, what is wanted, and what a free thread should do next.
//!
//! A program's thread may get here from a signal handler, in the middle of `malloc`. So the
//! methods for those threads never allocate: their lists are reserved up front.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hotcold_flow::Node;
use hotcold_flow::predict::Body;

use crate::compiler::Code;
use crate::error::{Error, Result};
use crate::guesses::Guesses;
use crate::report::{Activity, Span};

/// How many calls of quick code pass between two visits to the engine.
pub const CALLS_PER_VISIT: u32 = 256;
/// The visits or polls after which a function or a loop is optimized.
const HOT: u32 = 12;
/// A poll stands for about as many rounds as this many visits do for calls.
const VISITS_PER_POLL: u32 = 4;
/// Quick code has large frames and fewer tail calls. A function that has sunk this far since its
/// first call waits for optimized code, so that the stack lasts as it would natively.
const DEEP_RECURSION: u64 = 192 << 10;
/// Optimizing goes before guessing once the program has run this long without a new function. That
/// is about what optimizing one takes, so a short burst of work does not hold up the guesses.
const SETTLED: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// A function that the program is waiting for.
    Demand(Node),
    Guess(Node),
    Optimize(Node),
    /// A function's continuation at a loop header.
    Continue(Node, Node),
}

impl Job {
    pub fn function(self) -> Node {
        let (Self::Demand(id) | Self::Guess(id) | Self::Optimize(id) | Self::Continue(id, _)) = self;
        id
    }
}

#[derive(Default)]
pub struct Function {
    pub code: Option<Result<Code>>,
    /// Whether a thread is compiling the whole function.
    is_busy: bool,
    is_queued: bool,
    is_awaited: bool,
    is_described: bool,
    pub was_guessed: bool,
    /// The thread and the stack pointer of an early call. `None` until the first.
    first_frame: Option<(u64, u64)>,
    heat: u32,
    hot_loop: HotLoop,
    /// By loop header.
    continuations: Vec<(Node, Result<Code>)>,
}

impl Function {
    pub fn has_run(&self) -> bool {
        self.first_frame.is_some()
    }

    fn can_improve(&self) -> bool {
        matches!(self.code, Some(Ok(Code { is_final: false, .. })))
    }
}

/// A running majority vote on which of a function's loops takes the time.
#[derive(Default)]
struct HotLoop {
    header: Node,
    lead: u32,
    polls: u32,
    is_busy: bool,
}

pub struct Schedule {
    pub functions: Vec<Function>,
    pub first_calls: Vec<Node>,
    /// Functions about to be called from outside, of which the predictor has yet to hear.
    pub expected: Vec<Node>,
    guesses: Guesses,
    /// How many first calls the predictor has been told of.
    reported_calls: usize,
    /// The time of the last first call, or the end of the last stall.
    last_disturbed: Instant,
    urgent: VecDeque<Node>,
    /// The functions whose calls or loops have ever been hot.
    hot: Vec<Node>,
    is_hot: Vec<bool>,
    pub stall_count: usize,
    pub stall_time: Duration,
    pub stalls: Vec<Span>,
    pub work: Vec<Span>,
}

impl Schedule {
    pub fn new(count: usize, guesses: Guesses) -> Self {
        Self {
            functions: std::iter::repeat_with(Function::default).take(count).collect(),
            first_calls: Vec::with_capacity(count),
            expected: Vec::new(),
            guesses,
            reported_calls: 0,
            last_disturbed: Instant::now(),
            urgent: VecDeque::with_capacity(count),
            hot: Vec::with_capacity(count),
            is_hot: vec![false; count],
            stall_count: 0,
            stall_time: Duration::ZERO,
            stalls: Vec::with_capacity(4 * count + 64),
            work: Vec::new(),
        }
    }

    /// Notes a call that reached the engine.
    pub fn visit(&mut self, id: Node, thread: u64, stack: u64) -> Visit {
        let function = &mut self.functions[id as usize];
        let Some((first_thread, first_stack)) = function.first_frame else {
            function.first_frame = Some((thread, stack));
            self.first_calls.push(id);
            self.last_disturbed = Instant::now();
            return Visit { is_news: true, needs_final: false };
        };
        let is_same_stack = first_thread == thread && stack <= first_stack;
        if !is_same_stack {
            function.first_frame = Some((thread, stack));
        }
        function.heat = function.heat.saturating_add(1);
        let is_news = function.heat == HOT;
        if is_news {
            self.mark_hot(id);
        }
        Visit { is_news, needs_final: is_same_stack && first_stack - stack > DEEP_RECURSION }
    }

    /// The code that a call may run. If there is none yet, it is asked for.
    pub fn code_for(&mut self, id: Node, needs_final: bool) -> Option<Result<Code, &Error>> {
        let function = &mut self.functions[id as usize];
        if function.code.is_none() || needs_final && function.can_improve() {
            function.is_awaited = true;
            if !function.is_busy && !std::mem::replace(&mut function.is_queued, true) {
                self.urgent.push_back(id);
            }
            return None;
        }
        function.code.as_ref().map(|code| code.as_ref().copied())
    }

    pub fn is_awaited(&self, job: Job) -> bool {
        !matches!(job, Job::Continue(..)) && self.functions[job.function() as usize].is_awaited
    }

    pub fn continuation(&self, id: Node, header: Node) -> Option<&Result<Code>> {
        let mut known = self.functions[id as usize].continuations.iter();
        known.find(|known| known.0 == header).map(|known| &known.1)
    }

    /// Notes that a loop without a continuation has run for a while, and says if there is new work.
    pub fn poll(&mut self, id: Node, header: Node) -> bool {
        let function = &mut self.functions[id as usize];
        let hot = &mut function.hot_loop;
        if hot.lead == 0 {
            hot.header = header;
        }
        hot.lead = if hot.header == header { HOT.min(hot.lead + 1) } else { hot.lead - 1 };
        hot.polls = hot.polls.saturating_add(1);
        function.heat = function.heat.saturating_add(1);
        let is_news = hot.polls == HOT || function.heat == HOT;
        if is_news {
            self.mark_hot(id);
        }
        is_news
    }

    fn mark_hot(&mut self, id: Node) {
        if !std::mem::replace(&mut self.is_hot[id as usize], true) {
            self.hot.push(id);
        }
    }

    pub fn note_stall(&mut self, stall: Span) {
        self.last_disturbed = Instant::now();
        self.stall_count += 1;
        self.stall_time += stall.duration;
        if self.stalls.len() < self.stalls.capacity() {
            self.stalls.push(stall);
        }
    }

    /// Something that the program is waiting for.
    pub fn next_urgent(&mut self) -> Option<Job> {
        while let Some(id) = self.urgent.pop_front() {
            let function = &mut self.functions[id as usize];
            function.is_queued = false;
            if !function.is_busy && (function.code.is_none() || function.can_improve()) {
                function.is_busy = true;
                return Some(if function.code.is_none() { Job::Demand(id) } else { Job::Optimize(id) });
            }
        }
        None
    }

    pub fn next_spare(&mut self, may_guess: bool) -> Option<Job> {
        let is_settled = self.last_disturbed.elapsed() > SETTLED && self.is_program_running();
        (is_settled.then(|| self.next_hot()).flatten())
            .or_else(|| may_guess.then(|| self.next_guess()).flatten())
            .or_else(|| self.next_hot())
    }

    fn is_program_running(&self) -> bool {
        self.first_calls.last().is_some_and(|&id| self.functions[id as usize].code.is_some())
    }

    pub fn wants_body(&self, id: Node) -> bool {
        self.guesses.needs_bodies() && !self.functions[id as usize].is_described
    }

    pub fn learn(&mut self, id: Node, body: Body) {
        self.functions[id as usize].is_described = true;
        self.update_guesses();
        self.guesses.learn(id, body);
    }

    /// Tells the predictor of the first calls since it was last told.
    fn update_guesses(&mut self) {
        self.expected.drain(..).for_each(|id| self.guesses.expect(id));
        for &id in &self.first_calls[self.reported_calls..] {
            self.guesses.enter(id);
        }
        self.reported_calls = self.first_calls.len();
    }

    fn next_guess(&mut self) -> Option<Job> {
        self.update_guesses();
        loop {
            let id = self.guesses.take()?;
            let function = &mut self.functions[id as usize];
            if function.code.is_none() && !function.is_busy && !function.has_run() {
                (function.is_busy, function.was_guessed) = (true, true);
                return Some(Job::Guess(id));
            }
        }
    }

    /// Gives up a guess that has only been read, if better ones are waiting.
    pub fn withdraw(&mut self, id: Node) -> bool {
        let function = &mut self.functions[id as usize];
        let is_withdrawn = !function.has_run() && self.guesses.put_back(id);
        if is_withdrawn {
            (function.is_busy, function.was_guessed) = (false, false);
        }
        is_withdrawn
    }

    fn next_hot(&mut self) -> Option<Job> {
        let wanted = |&id: &Node| {
            let function = &self.functions[id as usize];
            let hot = &function.hot_loop;
            let whole = function.heat >= HOT && function.can_improve() && !function.is_busy;
            let rest = hot.polls >= HOT && !hot.is_busy;
            let whole = whole.then_some((function.heat, Job::Optimize(id)));
            let rest = rest.then_some((hot.polls.saturating_mul(VISITS_PER_POLL), Job::Continue(id, hot.header)));
            whole.into_iter().chain(rest)
        };
        let (_, job) = self.hot.iter().flat_map(wanted).max_by_key(|&(heat, _)| heat)?;
        let function = &mut self.functions[job.function() as usize];
        if let Job::Continue(..) = job {
            function.hot_loop.is_busy = true;
        } else {
            function.is_busy = true;
        }
        Some(job)
    }

    /// Takes in a job's result. Gives the body to which calls can now be bound for good, if any.
    pub fn finish(&mut self, job: Job, result: Result<Code>, thread: u64, start: Instant) -> Option<u64> {
        let activity = match job {
            Job::Demand(_) => Activity::Demand,
            Job::Guess(_) => Activity::Guess,
            Job::Optimize(_) => Activity::Optimize,
            Job::Continue(..) => Activity::Continue,
        };
        let activity = if result.is_ok() { activity } else { Activity::Failure };
        self.work.push(Span::since(start, activity, job.function(), thread));
        let function = &mut self.functions[job.function() as usize];
        if let Job::Continue(_, header) = job {
            function.hot_loop = HotLoop::default();
            function.continuations.push((header, result));
            return None;
        }
        (function.is_busy, function.is_awaited) = (false, false);
        let result = match (result, &function.code) {
            // Slow code is better than none.
            (Err(_), Some(Ok(quick))) => Ok(Code { is_final: true, ..*quick }),
            (result, _) => result,
        };
        let bound = result.as_ref().ok().filter(|code| code.is_final && function.has_run());
        let bound = bound.map(|code| code.address);
        function.code = Some(result);
        bound
    }
}

pub struct Visit {
    /// Whether spare threads may have something new to do.
    pub is_news: bool,
    pub needs_final: bool,
}
