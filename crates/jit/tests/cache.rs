//! The cache of compiled code.

mod common;

use common::{CHAIN, Scratch, figure};

/// How many functions a run compiles, and how many it takes from the cache.
fn counts(scratch: &Scratch, arguments: &str) -> [f64; 2] {
    let outcome = scratch.must(&format!("$JIT --speculate none --stats {arguments}"));
    ["functions compiled", "functions cached"].map(|name| figure(&outcome, name))
}

#[test]
fn code_serves_only_the_same_program_with_the_same_options() {
    let scratch = Scratch::with(&[("p.ll", CHAIN), ("renamed.ll", CHAIN)]);
    assert_eq!(counts(&scratch, "--no-cache p.ll"), [3.0, 0.0]);
    assert!(!scratch.path("cache").exists());
    for arguments in ["p.ll", "-O1 p.ll", "--no-quick-tier p.ll"] {
        assert_eq!([counts(&scratch, arguments), counts(&scratch, arguments)], [[3.0, 0.0], [0.0, 3.0]], "{arguments}");
    }
    assert_eq!(counts(&scratch, "renamed.ll"), [0.0, 3.0]);
    // The size and the time of the file stay.
    let edited =
        scratch.run("sed -i 's/ret i32 0/ret i32 7/' p.ll && touch -r renamed.ll p.ll && $JIT --speculate none p.ll");
    assert_eq!(edited.status, Some(7));
}

#[test]
fn a_changed_library_is_noticed() {
    let scratch = Scratch::with(&[
        ("p.c", "int optional(void) __attribute__((weak)); int main() { return optional ? optional() : 1; }"),
        ("old.c", "int other;"),
        ("new.c", "int optional(void) { return 2; }"),
    ]);
    let run = |library| {
        // The file keeps its inode, its size and its time.
        let install = "truncate -s 64K built.so && touch -r p.c built.so && cp -p built.so l.so";
        format!(
            "clang-22 -c -emit-llvm p.c && clang-22 -shared {library} -o built.so && {install} && $JIT --dlopen ./l.so p.bc"
        )
    };
    assert_eq!(["old.c", "new.c"].map(|library| scratch.run(&run(library)).status), [Some(1), Some(2)]);
}

#[test]
fn a_changed_file_that_assembly_takes_in_is_noticed() {
    for program in [
        r#"asm(".data; byte: .incbin \"data\"; .text"); extern char byte; int main() { return byte; }"#,
        r#"int main() { char byte; asm(".byte 0xb0; .INCBIN \"data\"" : "=a"(byte)); return byte; }"#,
        r#"int main() { char byte; asm(".include \"text\"" : "=a"(byte)); return byte; }"#,
    ] {
        let scratch = Scratch::with(&[("p.c", program), ("data", "0"), ("text", ".byte 0xb0; .incbin \"data\"\n")]);
        scratch.must("clang-22 -c -emit-llvm p.c");
        let statuses = ['A', 'B'].map(|byte| scratch.run(&format!("printf {byte} > data && $JIT p.bc")).status);
        assert_eq!(statuses, [Some(65), Some(66)], "{program}");
    }
}

#[test]
fn damage_costs_only_time_and_heals() {
    let scratch = Scratch::with(&[("p.ll", CHAIN)]);
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().step_by(701).for_each(|byte| *byte ^= 1),
        |bytes| bytes.iter_mut().skip(20).for_each(|byte| *byte = 0xff),
    ];
    for damage in damages {
        counts(&scratch, "p.ll");
        for file in std::fs::read_dir(scratch.path("cache/hotcold-jit")).unwrap() {
            let path = file.unwrap().path();
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            // A new file, since the last run's may still count as being executed.
            std::fs::remove_file(&path).and_then(|()| std::fs::write(&path, bytes)).unwrap();
        }
        assert_eq!(counts(&scratch, "p.ll").iter().sum::<f64>(), 3.0);
        assert_eq!(counts(&scratch, "p.ll"), [0.0, 3.0]);
    }
}

#[test]
fn many_runs_share_it_and_it_stays_bounded() {
    let scratch = Scratch::new();
    let program = "echo \"define i32 @main() { ret i32 $n }\" > $n.ll";
    let runs = "for copy in 1 2 3; do ($JIT --cache-size 1 $n.ll; [ $? = $n ] || echo wrong) & done; wait";
    assert_eq!(scratch.must(&format!("for n in $(seq 30); do {program}; {runs}; done")).out, "");
    let size: u64 = scratch.must("cat cache/hotcold-jit/* | wc -c").out.trim().parse().unwrap();
    assert!((100 << 10..=1 << 20).contains(&size), "{size}");
}

#[test]
fn it_is_private() {
    let scratch = Scratch::with(&[("p.ll", CHAIN)]);
    assert_eq!(scratch.must("umask 0; $JIT --speculate none p.ll; find cache -perm /077").out, "");
    for folder in ["cache", "cache/hotcold-jit"] {
        scratch.must(&format!("chmod 777 {folder}"));
        assert_eq!(counts(&scratch, "p.ll"), [3.0, 0.0]);
        scratch.must(&format!("chmod 700 {folder}"));
    }
    scratch.must("env -u HOME -u XDG_CACHE_HOME $JIT p.ll && XDG_CACHE_HOME=$PWD/p.ll $JIT p.ll");
}
