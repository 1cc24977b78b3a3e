// why: Rust drops a backtrace's own frames by comparing each frame's function start with a function pointer, which a copy's start does not equal
// build: rustc --edition 2021 -O -o prog $SRC ${LDFLAGS:+-Clink-arg=$LDFLAGS}
// copied: take_trace
// skipped: force_capture: where an unwinder says that it starts
use std::backtrace::Backtrace;

#[inline(never)]
fn take_trace() -> String {
    Backtrace::force_capture().to_string()
}

fn main() {
    let trace = take_trace();
    let first = trace.lines().next().unwrap_or("");
    println!("starts at the caller: {}", first.contains("take_trace"));
}
