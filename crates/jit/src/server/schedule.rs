//! What is compiled, what is wanted, and what a free thread should do next.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use hotcold_flow::Node;
use hotcold_flow::predict::Body;

use super::guesses::Guesses;
use crate::protocol::{Control, Entry, FAILED, FINAL, HOT, IS_EXPECTED, WANTS_CODE, WANTS_FINAL_CODE};
use crate::report::{Activity, Span};
use crate::sys::now;

/// A poll stands for about as many rounds as this many visits do for calls.
const VISITS_PER_POLL: u32 = 4;
/// Optimizing goes before guessing once the program has run for this many nanoseconds without a new
/// function. That is about what optimizing one takes, so a short burst of work does not hold up
/// the guesses.
const SETTLED: u64 = 20_000_000;
/// After this long without a new function, the run is a long one, and one visit makes a function hot.
const STEADY: u64 = 200_000_000;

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
    /// Whether a thread is compiling the whole function, or one of its continuations.
    is_busy: bool,
    is_loop_busy: bool,
    is_queued: bool,
    is_awaited: bool,
    is_described: bool,
    is_hot: bool,
    /// Whether the predictor has been told of its first call.
    is_entered: bool,
    pub was_guessed: bool,
    pub was_cached: bool,
    /// The loop headers that have continuations.
    continued: Vec<Node>,
}

/// Only the compiler writes a function's code, so these change only under the engine's lock.
impl Entry {
    fn has_code(&self) -> bool {
        self.code.load(SeqCst) != 0
    }

    fn can_improve(&self) -> bool {
        let code = self.code.load(SeqCst);
        code > FAILED && code & FINAL == 0
    }
}

pub struct Schedule {
    control: Control,
    pub functions: Vec<Function>,
    guesses: Guesses,
    /// The last first call, and when that was or when the last stall ended.
    latest: Option<Node>,
    last_disturbed: u64,
    urgent: VecDeque<Node>,
    /// The functions whose calls or loops have ever been hot.
    hot: Vec<Node>,
    pub work: Vec<Span>,
}

impl Schedule {
    pub fn new(control: Control, guesses: Guesses) -> Self {
        let functions = control.entries.iter().map(|_| Function::default()).collect();
        let (latest, urgent, hot, work) = Default::default();
        Self { control, functions, guesses, latest, last_disturbed: now(), urgent, hot, work }
    }

    /// Takes in what the program has noted in its entries.
    pub fn catch_up(&mut self) {
        let mut first_calls = Vec::new();
        for (index, word) in (0..).zip(self.control.changed).filter(|(_, word)| word.load(SeqCst) != 0) {
            let bits = word.swap(0, SeqCst);
            for id in (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| 64 * index + bit) {
                first_calls.extend(self.look_at(id).map(|place| (place, id)));
            }
        }
        first_calls.sort_unstable();
        for (_, id) in first_calls {
            self.guesses.enter(id);
            (self.latest, self.last_disturbed) = (Some(id), now());
        }
    }

    /// Gives the function's place among the first calls, if that is news.
    fn look_at(&mut self, id: Node) -> Option<u32> {
        let (entry, function) = (self.control.entries.get(id as usize)?, &mut self.functions[id as usize]);
        let wishes = entry.wishes.swap(0, SeqCst);
        if wishes & IS_EXPECTED != 0 {
            self.guesses.expect(id);
        }
        let lacks_code = wishes & (WANTS_CODE | WANTS_FINAL_CODE) != 0 && !entry.has_code();
        if lacks_code || wishes & WANTS_FINAL_CODE != 0 && entry.can_improve() {
            function.is_awaited = true;
            if !function.is_busy && !std::mem::replace(&mut function.is_queued, true) {
                self.urgent.push_back(id);
            }
        }
        let heat = entry.heat.load(SeqCst);
        let is_hot = heat >= HOT || (heat > 0 && now() - self.last_disturbed > STEADY);
        if is_hot && !std::mem::replace(&mut function.is_hot, true) {
            self.hot.push(id);
        }
        let place = entry.first_call.load(SeqCst);
        (place != 0 && !std::mem::replace(&mut function.is_entered, true)).then_some(place)
    }

    pub fn is_awaited(&self, job: Job) -> bool {
        !matches!(job, Job::Continue(..)) && self.functions[job.function() as usize].is_awaited
    }

    /// Something that the program is waiting for.
    pub fn next_urgent(&mut self) -> Option<Job> {
        while let Some(id) = self.urgent.pop_front() {
            let (entry, function) = (&self.control.entries[id as usize], &mut self.functions[id as usize]);
            function.is_queued = false;
            if !function.is_busy && (!entry.has_code() || entry.can_improve()) {
                function.is_busy = true;
                return Some(if entry.has_code() { Job::Optimize(id) } else { Job::Demand(id) });
            }
        }
        None
    }

    pub fn next_spare(&mut self, may_guess: bool) -> Option<Job> {
        let is_running = self.latest.is_some_and(|id| self.control.entries[id as usize].has_code());
        let is_settled = is_running && now() - self.last_disturbed > SETTLED;
        (is_settled.then(|| self.next_hot()).flatten())
            .or_else(|| may_guess.then(|| self.next_guess()).flatten())
            .or_else(|| self.next_hot())
    }

    /// Drops all plans in favour of giving each function some code.
    pub fn wind_up(&mut self) {
        self.guesses = Guesses::new(crate::options::Speculation::All, self.functions.len(), VecDeque::new());
        self.hot.clear();
    }

    pub fn is_complete(&self) -> bool {
        self.control.entries.iter().all(Entry::has_code)
    }

    pub fn wants_body(&self, id: Node) -> bool {
        self.guesses.needs_bodies() && !self.functions[id as usize].is_described
    }

    pub fn learn(&mut self, id: Node, body: Body) {
        self.functions[id as usize].is_described = true;
        self.catch_up();
        self.guesses.learn(id, body);
    }

    fn next_guess(&mut self) -> Option<Job> {
        loop {
            let id = self.guesses.take()?;
            let function = &mut self.functions[id as usize];
            if !self.control.entries[id as usize].has_code() && !function.is_busy {
                (function.is_busy, function.was_guessed) = (true, !function.is_entered);
                return Some(if function.is_entered { Job::Demand(id) } else { Job::Guess(id) });
            }
        }
    }

    /// Gives up a guess that has only been read, if better ones are waiting.
    pub fn withdraw(&mut self, id: Node) -> bool {
        let function = &mut self.functions[id as usize];
        let is_withdrawn = !function.is_entered && !function.is_awaited && self.guesses.put_back(id);
        if is_withdrawn {
            (function.is_busy, function.was_guessed) = (false, false);
        }
        is_withdrawn
    }

    fn next_hot(&mut self) -> Option<Job> {
        let wanted = |&id: &Node| {
            let (entry, function) = (&self.control.entries[id as usize], &self.functions[id as usize]);
            let (polls, header) = (entry.polls.load(SeqCst), entry.hot_loop.load(SeqCst));
            let heat = entry.heat.load(SeqCst);
            let whole = (entry.can_improve() && !function.is_busy).then_some((heat, Job::Optimize(id)));
            // Heat counts polls and visits. If it has visits, the function is called again and again,
            // and once it is optimized its loops may need no continuation.
            let awaits_whole = entry.can_improve() && heat > polls;
            let rest = polls >= HOT && !awaits_whole && !function.is_loop_busy && !function.continued.contains(&header);
            whole.into_iter().chain(rest.then_some((polls.saturating_mul(VISITS_PER_POLL), Job::Continue(id, header))))
        };
        let (_, job) = self.hot.iter().flat_map(wanted).max_by_key(|&(heat, _)| heat)?;
        let function = &mut self.functions[job.function() as usize];
        if let Job::Continue(..) = job {
            function.is_loop_busy = true;
        } else {
            function.is_busy = true;
        }
        Some(job)
    }

    /// Notes that a function or a continuation has come from the cache.
    pub fn restore(&mut self, id: Node, header: Option<Node>) {
        let function = &mut self.functions[id as usize];
        function.continued.extend(header);
        function.was_cached |= header.is_none();
    }

    /// Notes that a job's result has been published.
    pub fn finish(&mut self, job: Job, is_done: bool, thread: u64, start: u64) {
        let activity = match job {
            _ if !is_done => Activity::Failure,
            Job::Demand(_) => Activity::Demand,
            Job::Guess(_) => Activity::Guess,
            Job::Optimize(_) => Activity::Optimize,
            Job::Continue(..) => Activity::Continue,
        };
        let (id, end) = (job.function(), now());
        self.work.push(Span { activity, function: id, thread, start, duration: end - start });
        let (entry, function) = (&self.control.entries[id as usize], &mut self.functions[id as usize]);
        if matches!(job, Job::Optimize(_) | Job::Continue(..)) {
            // A loop that is still in quick code will vote again.
            entry.lead.store(0, SeqCst);
            entry.polls.store(0, SeqCst);
        }
        if let Job::Continue(_, header) = job {
            function.is_loop_busy = false;
            function.continued.push(header);
        } else {
            function.is_busy = false;
            if std::mem::take(&mut function.is_awaited) {
                self.last_disturbed = end;
            }
        }
    }
}
