//! What is refused, and how.

use crate::support::Scratch;
use hotcold_binary::Selection;
use hotcold_profile::Profile;
use hotcold_rewrite::Options;

const CHAIN: &str = "gcc -O1 $CASES/chain.c";

/// A seeded xorshift generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % limit
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let scratch = Scratch::trained(CHAIN, "1");
    let poke = |offset: u32, bytes: &str| {
        format!("cp prog bad; printf '{bytes}' | dd of=bad bs=1 seek={offset} conv=notrunc status=none")
    };
    let assembled = |code: &str, flags: &str| {
        format!("echo '{code}' | gcc -x assembler - -x none $CASES/chain.c -z noexecstack {flags} -o bad 2> /dev/null")
    };
    let expected = [
        ("true".into(), "No such file"),
        ("mkfifo bad".into(), "not a regular file"),
        ("touch bad".into(), "not an ELF file"),
        ("echo '#!/bin/sh' > bad".into(), "not an ELF file"),
        ("head -c 5000 prog > bad".into(), "truncated"),
        ("truncate -s 17G bad".into(), "larger than 16 GiB"),
        (poke(18, r"\267"), "AArch64"),
        (poke(60, r"\0\0"), "packed"),
        (format!("{CHAIN} -c -o bad"), "object file"),
        ("cp counting bad".into(), "hotcold wrote this file"),
        ("hotcold rewrite prog --profile p -o bad".into(), "hotcold wrote this file"),
        (assembled("f: movabs $f, %rax", "-pie -z notext"), "text relocations"),
        (assembled(".section .gopclntab, \"a\"; .byte 1", "-s"), "return addresses"),
        (assembled(".section .rodata; .asciz \"OCAMLRUNPARAM\"", "-s"), "return addresses"),
        (assembled(".data; .globl stg_upd_frame_info; stg_upd_frame_info: .byte 1", ""), "return addresses"),
        (assembled(".section .modinfo, \"a\"; .byte 1", ""), "kernel"),
        (assembled("BORINGSSL_bcm_text_start: ret", ""), "verifies its own bytes"),
        (assembled(".section .lbss, \"aw\", @nobits; .zero 3000000000", "-Wl,--no-relax"), "above 2 GiB"),
        ("cp prog bad; touch .bad.hmac".into(), "verifies its own bytes"),
    ];
    for (make, cause) in expected {
        scratch.must(&format!("rm -f bad; {make}"));
        scratch.refuses("hotcold instrument bad -o out --profile q", &["bad", cause]);
        scratch.refuses("hotcold rewrite bad -o out --all-functions", &["bad", cause]);
    }
}

#[test]
fn a_bad_profile_is_named_with_its_cause() {
    let scratch = Scratch::trained(CHAIN, "1");
    let poke = |offset: u32| format!("cp p bad; printf '\\7' | dd of=bad bs=1 seek={offset} conv=notrunc status=none");
    let expected = [
        ("echo text > bad".into(), "not a hotcold profile"),
        ("head -c 4100 p > bad".into(), "cut short"),
        (poke(8), "version 7"),
        (poke(70), "checksum"),
        ("hotcold instrument prog -o other --profile bad".into(), "no counts"),
        (
            "gcc -O2 $CASES/chain.c -o other && hotcold instrument other -o counting --profile bad && ./counting 1"
                .into(),
            "another build",
        ),
    ];
    for (make, cause) in expected {
        scratch.must(&format!("rm -f bad; {make}"));
        scratch.refuses("hotcold rewrite prog --profile bad -o out", &["bad", cause]);
    }
}

#[test]
fn nothing_that_matters_is_overwritten() {
    let scratch = Scratch::trained(CHAIN, "1");
    let before = scratch.must("ln -s prog link; echo precious > notes; cksum prog p notes");
    scratch.refuses("hotcold rewrite prog --profile p -o link", &["would destroy prog"]);
    scratch.refuses("hotcold rewrite prog --profile p -o ./p", &["would destroy p"]);
    scratch.refuses("hotcold instrument prog --profile prog -o out", &["would destroy prog"]);
    scratch.refuses("hotcold instrument prog --profile notes -o out", &["notes", "not a hotcold profile"]);
    scratch.refuses("mkfifo pipe; hotcold rewrite prog --profile p -o pipe", &["not a regular file"]);
    assert_eq!(scratch.must("cksum prog p notes"), before);
}

fn process(bytes: &[u8]) {
    let options = Options { all_functions: true, ..Options::default() };
    let instrumented = hotcold_rewrite::instrument(bytes, b"p", &Selection::default()).map(|result| result.image);
    for image in [instrumented, hotcold_rewrite::optimize(bytes, None, &options).map(|result| result.image)]
        .into_iter()
        .flatten()
    {
        let _ = hotcold_check::check(bytes, &image);
    }
}

#[test]
fn damage_never_causes_a_panic() {
    let scratch =
        Scratch::trained("g++ -O2 -Wl,--emit-relocs,-z,noseparate-code $CASES/exception_nested_rethrow.cpp", "5");
    let mut random = Random(1);
    let mut damaged = |name: &str| {
        let mut bytes = scratch.read(name);
        for _ in 0..1 + random.below(8) {
            let at = random.below(bytes.len());
            bytes[at] = [0, 1, 0x7f, 0x80, 0xff, bytes[at] ^ 1 << random.below(8)][random.below(6)];
        }
        bytes
    };
    let parsed = (0..1000).filter(|_| Profile::parse(&damaged("p")).is_ok()).count();
    assert!((1..1000).contains(&parsed));
    (0..1500).for_each(|_| process(&damaged("prog")));
}
