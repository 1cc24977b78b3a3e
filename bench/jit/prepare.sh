#!/bin/sh
# Builds the JIT's workloads into ./out: NAME.bc, NAME.native, and for long runs NAME.repeat.bc.
set -eu
here=$(dirname "$(realpath "$0")")
inputs=$here/../compiler
[ -d src ] || "$inputs/sources.sh"
[ -f out/sqlite.bc ] || "$inputs/bitcode.sh"

gtest=src/debian/usr/src/googletest/googletest
cxx="clang++-22 -std=c++17 -O2 -DNDEBUG -w -Isrc/debian/usr/include -I$gtest -I$gtest/include -emit-llvm -c"
$cxx "$inputs/json_main.cpp" -o out/json.bc
$cxx "$inputs/gtest_main.cpp" -o out/tests.bc
$cxx "$gtest/src/gtest-all.cc" -o out/framework.bc
llvm-link-22 out/tests.bc out/framework.bc -o out/gtest.bc
for name in lua lua_switch sqlite json gtest; do
  clang++-22 -O2 -Xclang -disable-llvm-passes "out/$name.bc" -o "out/$name.native"
done

rustc -O --edition 2021 --crate-type lib --crate-name regex_syntax --cap-lints allow --out-dir out \
  --cfg 'feature="std"' --cfg 'feature="unicode-case"' --cfg 'feature="unicode-perl"' \
  src/crates/regex-syntax/src/lib.rs
rustc -O --edition 2024 -Clto=fat --extern regex_syntax=out/libregex_syntax.rlib \
  --emit link=out/regex.native,llvm-bc=out/regex.bc "$here/regex_main.rs"

clang-22 -O2 -emit-llvm -c "$here/repeat.c" -o out/repeat.bc
for name in lua lua_switch sqlite; do
  llvm-dis-22 "out/$name.bc" -o - | sed '/^define/s/ @main(/ @repeated_main(/' |
    llvm-link-22 - out/repeat.bc -o "out/$name.repeat.bc"
done
