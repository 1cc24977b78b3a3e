# why: ld --just-symbols and programs that read their own symbol table take a function's address from it
. "${SRC%/*}/../common.bash"

build_prog -g -no-pie
optimize prog fast ./prog
[ "$(nm -g -S --defined-only fast)" = "$(nm -g -S --defined-only prog)" ] || fail "a global symbol changed"
