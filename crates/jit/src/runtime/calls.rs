//! What happens when a call or a loop asks for code.

use core::ffi::c_char;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::failure::{fail, give_up};
use super::image::{address, control, layout, object};
use super::x86_64::primitives::thread;
use super::{debugger, leave, session};
use crate::protocol::{Continuation, Counter, Entry, FAILED, FINAL, HOT, WANTS_CODE, WANTS_FINAL_CODE};
use crate::sys;

/// How many calls of quick code pass between two visits here.
const CALLS_PER_VISIT: u64 = 256;
/// Quick code has large frames and fewer tail calls. A function that has sunk this far since its
/// first call waits for optimized code, so that the stack lasts as it would natively.
const DEEP_RECURSION: u64 = 192 << 10;
/// The same for the stacks of threads and coroutines, which may be small.
const DEEP_ON_OTHER_STACKS: u64 = 16 << 10;
/// The nanoseconds between two votes of a loop that waits for its continuation.
const VOTING_INTERVAL: u64 = 50_000;
/// Once a function is optimized, a continuation serves only the calls that are under way. So few of
/// their polls count as votes.
const LATE_POLLS_PER_VOTE: u32 = 64;

unsafe extern "C" {
    #[link_name = "hotcold.libc.dlsym"]
    fn dlsym(library: u64, name: *const c_char) -> u64;
}

fn bind(function: u32, body: u64) {
    // SAFETY: thunks pass the numbers of slots.
    unsafe { object::<AtomicU64>(layout().slots + 8 * u64::from(function)) }.store(body, SeqCst);
}

/// Gives the body to run, on a first call and whenever a function's counter runs out.
pub extern "C" fn enter(function: u32, stack: u64) -> u64 {
    let Some(entry) = control().entries.get(function as usize) else {
        return resolve_indirect(function);
    };
    // SAFETY: there is a counter for each slot.
    let counter = unsafe { object::<Counter>(layout().counters + size_of::<Counter>() as u64 * u64::from(function)) };
    let needs_final = visit(function, entry, counter, stack);
    let code = await_code(function, entry, needs_final);
    let body = adopt(code & !FINAL);
    counter.body.store(body, SeqCst);
    counter.calls_left.store(CALLS_PER_VISIT, SeqCst);
    if code & FINAL != 0 {
        bind(function, body);
    }
    body
}

/// Lets an indirect function's resolver choose its body.
pub fn resolve_indirect(slot: u32) -> u64 {
    let cell = layout().resolvers.start + 8 * (u64::from(slot) - layout().functions);
    // SAFETY: the slots after the functions' have resolvers, which return an address.
    let resolver = unsafe { core::mem::transmute::<u64, extern "C" fn() -> u64>(address(*object::<u64>(cell))) };
    let body = resolver();
    bind(slot, body);
    body
}

/// Counts a call, and says whether it is too deep in a recursion for quick code.
fn visit(function: u32, entry: &Entry, counter: &Counter, stack: u64) -> bool {
    if entry.first_call.load(SeqCst) == 0 {
        let place = control().header.first_calls.fetch_add(1, SeqCst) + 1;
        if entry.first_call.compare_exchange(0, place, SeqCst, SeqCst).is_ok() {
            control().notify(function, false);
        }
    } else {
        warm(function, entry);
    }
    let first_stack = counter.stack.load(Relaxed);
    let is_same_stack = counter.thread.load(Relaxed) == thread() && stack <= first_stack;
    if !is_same_stack {
        counter.thread.store(thread(), Relaxed);
        counter.stack.store(stack, Relaxed);
    }
    let deep = if session::is_on_first_stack(stack) { DEEP_RECURSION } else { DEEP_ON_OTHER_STACKS };
    is_same_stack && first_stack - stack > deep
}

/// The compiler hears of each visit until the function is hot, since a long run asks less of it.
fn warm(function: u32, entry: &Entry) {
    if entry.heat.fetch_add(1, SeqCst) < HOT {
        control().notify(function, false);
    }
}

fn await_code(function: u32, entry: &Entry, needs_final: bool) -> u32 {
    let mut stalled_since = None;
    let code = loop {
        let code = entry.code.load(SeqCst);
        if code == FAILED {
            fail(entry.failure.load(SeqCst));
        }
        if code != 0 && (code & FINAL != 0 || !needs_final || session::is_over()) {
            break code;
        }
        // A compiler that has nothing left to do may end between the two loads.
        if session::is_over() && entry.code.load(SeqCst) == 0 {
            leave::sleep_if_exiting();
            give_up(b"hotcold-jit: the compiler's process has ended, and the program needs more code\n");
        }
        stalled_since.get_or_insert_with(sys::now);
        entry.wishes.fetch_or(if needs_final { WANTS_FINAL_CODE } else { WANTS_CODE }, SeqCst);
        control().notify(function, true);
        session::wait(&entry.code, code);
    };
    if let Some(start) = stalled_since {
        note_stall(function, start);
    }
    code
}

fn note_stall(function: u32, start: u64) {
    let (control, duration) = (control(), sys::now() - start);
    control.header.nanoseconds_stalled.fetch_add(duration, SeqCst);
    if let Some(stall) = control.stalls.get(control.header.stalls.fetch_add(1, SeqCst) as usize) {
        stall.duration.store(duration, Relaxed);
        stall.thread.store(thread(), Relaxed);
        stall.function.store(function.into(), Relaxed);
        stall.start.store(start, SeqCst);
    }
}

/// Makes this process ready to run new code, and gives the absolute address of that.
fn adopt(code: u32) -> u64 {
    let control = control();
    for import in control.late_imports.iter().take(control.header.late_imports.load(SeqCst) as usize) {
        if import.address.load(SeqCst) == 0 {
            // SAFETY: the compiler stored a C string, and a null library means the usual search.
            import.address.store(unsafe { dlsym(0, address(import.name.load(SeqCst)) as *const c_char) }, SeqCst);
        }
    }
    debugger::announce_new_code();
    address(code)
}

/// Gives the optimized continuation of a long-running loop, or zero. Quick code calls this.
#[unsafe(export_name = "hotcold.poll")]
extern "C" fn poll(function: u32, header: u32) -> u64 {
    let Some(entry) = control().entries.get(function as usize) else { return 0 };
    let is_test = layout().waits_for_loops != 0;
    let (code, mut may_vote) = (entry.code.load(SeqCst), true);
    if code & FINAL != 0 && !is_test {
        // The next visit may be hundreds of long calls away.
        bind(function, adopt(code & !FINAL));
        may_vote = entry.late_polls.fetch_add(1, Relaxed) % LATE_POLLS_PER_VOTE == 0;
    }
    loop {
        let newest = entry.continuations.load(SeqCst);
        // SAFETY: the compiler links only continuations into this list.
        let at = |offset: u32| (offset != 0).then(|| unsafe { object::<Continuation>(offset) });
        match core::iter::successors(at(newest), |known| at(known.older)).find(|known| known.header == header) {
            Some(known) if known.code != 0 => return adopt(known.code),
            Some(known) if is_test => fail(known.failure),
            Some(_) => return 0,
            None if may_vote => vote(function, entry, header),
            None => {}
        }
        if !is_test || session::is_over() {
            return 0;
        }
        sys::wait(&entry.continuations, newest, Some(VOTING_INTERVAL));
    }
}

/// Threads may race here, which at worst miscounts a vote.
fn vote(function: u32, entry: &Entry, header: u32) {
    let lead = entry.lead.load(Relaxed);
    if lead == 0 {
        entry.hot_loop.store(header, Relaxed);
    }
    let agrees = lead == 0 || entry.hot_loop.load(Relaxed) == header;
    entry.lead.store(if agrees { HOT.min(lead + 1) } else { lead - 1 }, Relaxed);
    // The winner may change, so the compiler hears of a loop again and again until it has acted.
    if entry.polls.fetch_add(1, SeqCst) % HOT == HOT - 1 {
        control().notify(function, false);
    }
    warm(function, entry);
}
