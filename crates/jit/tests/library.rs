//! The library, inside a host program.

use std::sync::atomic::{AtomicI32, Ordering};

use hotcold_jit::{Error, Input, Jit, Options};

fn load(text: &str) -> Result<Jit, Error> {
    let input = Input { name: "test.ll".into(), bytes: text.into() };
    // SAFETY: the modules of these tests are harmless.
    unsafe { Jit::new(vec![input], Options { threads: 1, ..Options::default() }) }
}

fn function(jit: &Jit, name: &str) -> extern "C" fn(usize) -> usize {
    // SAFETY: all functions of these tests take and return one word.
    unsafe { std::mem::transmute(jit.address(name).unwrap()) }
}

#[test]
fn programs_keep_their_own_symbols() {
    let counter = "@count = global i64 0
        define i64 @add(i64 %n) { %old = atomicrmw add ptr @count, i64 %n seq_cst  ret i64 %old }";
    let jits = [load(counter).unwrap(), load(counter).unwrap()];
    std::thread::scope(|scope| {
        for step in 1..=8 {
            let jit = &jits[step % 2];
            scope.spawn(move || function(jit, "add")(step));
        }
    });
    assert_eq!(jits.each_ref().map(|jit| function(jit, "add")(0)), [20, 16]);
    assert_eq!(jits[0].report().first_calls, ["add"]);
}

#[test]
fn constructors_run_once_and_destructors_on_drop() {
    static SEEN: AtomicI32 = AtomicI32::new(0);
    let jit = load(
        "@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @begin, ptr null }]
        @llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @end, ptr null }]
        @starts = global i32 0
        @out = global ptr null
        define void @begin() { atomicrmw add ptr @starts, i32 1 seq_cst  ret void }
        define void @end() { %to = load ptr, ptr @out  %n = load i32, ptr @starts  store i32 %n, ptr %to  ret void }
        define i64 @watch(ptr %to) { store ptr %to, ptr @out  ret i64 0 }",
    )
    .unwrap();
    for _ in 0..2 {
        function(&jit, "watch")(SEEN.as_ptr() as usize);
    }
    assert_eq!(SEEN.load(Ordering::SeqCst), 0);
    drop(jit);
    assert_eq!(SEEN.load(Ordering::SeqCst), 1);
}

#[test]
fn errors_are_values() {
    assert!(matches!(load("nonsense"), Err(Error::InvalidIr { .. })));
    let absent = Error::NotDefined { module: "test.ll".into(), name: "puts".into() };
    assert_eq!(load("declare i32 @puts(ptr)").unwrap().address("puts"), Err(absent));
}

#[test]
fn thread_locals_and_exceptions_work_in_a_host() {
    let jit = load(
        "@local = thread_local global i64 5
        @_ZTIi = external constant ptr
        declare ptr @__cxa_allocate_exception(i64)
        declare void @__cxa_throw(ptr, ptr, ptr)
        declare ptr @__cxa_begin_catch(ptr)
        declare void @__cxa_end_catch()
        declare i32 @__gxx_personality_v0(...)
        define void @throws() {
          %thrown = call ptr @__cxa_allocate_exception(i64 4)
          call void @__cxa_throw(ptr %thrown, ptr @_ZTIi, ptr null)
          unreachable
        }
        define i64 @add(i64 %n) personality ptr @__gxx_personality_v0 {
          invoke void @throws() to label %never unwind label %caught
        never:
          ret i64 0
        caught:
          %pad = landingpad { ptr, i32 } catch ptr null
          %thrown = extractvalue { ptr, i32 } %pad, 0
          call ptr @__cxa_begin_catch(ptr %thrown)
          call void @__cxa_end_catch()
          %old = atomicrmw add ptr @local, i64 %n monotonic
          ret i64 %old
        }",
    )
    .unwrap();
    let add = function(&jit, "add");
    assert_eq!([add(1), std::thread::spawn(move || add(9)).join().unwrap(), add(1)], [5, 5, 6]);
}

#[test]
fn functions_stay_callable_after_the_drop() {
    let jit = load(
        "define internal i64 @inner(i64 %n) { ret i64 %n }
        define i64 @outer(i64 %n) { %r = call i64 @inner(i64 %n)  ret i64 %r }",
    )
    .unwrap();
    let outer = function(&jit, "outer");
    drop(jit);
    assert_eq!(outer(7), 7);
}

#[test]
fn a_host_handles_failures_and_runs_main() {
    static HAS_FAILED: AtomicI32 = AtomicI32::new(0);
    fn on_failure(error: &Error) -> ! {
        HAS_FAILED.store(if matches!(error, Error::MissingSymbol { .. }) { 1 } else { 2 }, Ordering::SeqCst);
        loop {
            std::thread::park();
        }
    }
    let text = "declare i64 @absent()  define i64 @fails(i64 %n) { %r = call i64 @absent()  ret i64 %r }
        define i32 @main(i32 %count) { ret i32 %count }";
    let input = Input { name: "test.ll".into(), bytes: text.into() };
    // SAFETY: the module is harmless.
    let jit = unsafe { Jit::new(vec![input], Options { on_failure, ..Options::default() }) }.unwrap();
    assert_eq!(jit.run_main(vec![c"a".into(), c"b".into()]), Ok(2));
    let fails = function(&jit, "fails");
    std::thread::spawn(move || fails(0));
    while HAS_FAILED.load(Ordering::SeqCst) == 0 {
        std::thread::yield_now();
    }
    assert_eq!(HAS_FAILED.load(Ordering::SeqCst), 1);
}

#[test]
fn a_lock_that_another_thread_holds_does_not_stop_the_compiler() {
    unsafe extern "C" {
        fn __cxa_finalize(owner: *const AtomicI32);
    }
    static ROUNDS: AtomicI32 = AtomicI32::new(0);
    // As when it drops a `Jit` or closes a library, it has the lock of the exit handlers.
    std::thread::spawn(|| {
        let start = std::time::Instant::now();
        while ROUNDS.fetch_add(1, Ordering::SeqCst) == 0 || start.elapsed().as_millis() < 200 {
            // SAFETY: no handler has this owner.
            unsafe { __cxa_finalize(&ROUNDS) };
        }
    });
    while ROUNDS.load(Ordering::SeqCst) == 0 {
        std::thread::yield_now();
    }
    for number in 0..4 {
        assert_eq!(function(&load("define i64 @same(i64 %n) { ret i64 %n }").unwrap(), "same")(number), number);
    }
}
