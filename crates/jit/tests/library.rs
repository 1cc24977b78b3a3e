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
