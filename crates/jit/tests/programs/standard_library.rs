// why: Rust's runtime brings threads, thread-locals, panics and trait objects
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::process::ExitCode;

thread_local!(static VISITS: Cell<u32> = const { Cell::new(1) });

fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|_| println!("panicking")));
    let threads: Vec<_> = (0..4u64)
        .map(|id| {
            std::thread::spawn(move || {
                let mut counts = HashMap::new();
                for i in 0..50_000 {
                    *counts.entry(i * (id + 1) % 5).or_insert(0u32) += 1;
                    VISITS.set(VISITS.get() + 1);
                }
                (BTreeMap::from_iter(counts), VISITS.get())
            })
        })
        .collect();
    for thread in threads {
        println!("{:?}", thread.join().unwrap());
    }
    let shown: [Box<dyn Display>; 3] = [Box::new(1.5e-7), Box::new("text"), Box::new(u128::MAX)];
    let count = std::env::args().count();
    let caught = std::panic::catch_unwind(|| [1, 2][count + 1]);
    println!("{} {} {} {}", shown[0], shown[1], shown[2], caught.is_err());
    ExitCode::from(5)
}
