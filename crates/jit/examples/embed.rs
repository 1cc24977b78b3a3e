//! Loads a module into this process and calls one of its functions.
//!
//!     cargo run --release -p hotcold-jit --example embed

use hotcold_jit::{Input, Jit, Options, Speculation};

const COLLATZ: &str = "
define internal i64 @next(i64 %n) {
  %odd = trunc i64 %n to i1
  %half = lshr i64 %n, 1
  %triple = mul i64 %n, 3
  %up = add i64 %triple, 1
  %next = select i1 %odd, i64 %up, i64 %half
  ret i64 %next
}

define i64 @steps(i64 %start) {
entry:
  br label %test
test:
  %n = phi i64 [ %start, %entry ], [ %following, %step ]
  %count = phi i64 [ 0, %entry ], [ %more, %step ]
  %done = icmp ule i64 %n, 1
  br i1 %done, label %end, label %step
step:
  %following = call i64 @next(i64 %n)
  %more = add i64 %count, 1
  br label %test
end:
  ret i64 %count
}";

fn main() -> Result<(), hotcold_jit::Error> {
    let module = Input { name: "collatz.ll".into(), bytes: COLLATZ.into() };
    let options = Options { speculation: Speculation::Ranked, ..Options::default() };
    // SAFETY: the module only does arithmetic.
    let jit = unsafe { Jit::new(vec![module], options) }?;
    // SAFETY: this is the signature of `steps`.
    let steps: extern "C" fn(u64) -> u64 = unsafe { std::mem::transmute(jit.address("steps")?) };

    let longest = (1..100_000).max_by_key(|&start| steps(start)).unwrap_or(1);
    println!("{longest} takes {} steps", steps(longest));
    println!("{}", jit.report().stats);
    Ok(())
}
