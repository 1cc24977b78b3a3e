# why: a note that holds a distance, or that the program points at, cannot make room for program headers
. "${SRC%/*}/../common.bash"

ln -s "$(command -v ld.lld-22)" ld.lld
notes() { readelf -lW "$1" | grep NOTE; }

for linker in bfd gold lld mold; do
  for kind in -pie -no-pie -static; do
    gcc -O2 -B. -fuse-ld=$linker $kind -o prog "${SRC%/*}/../rewrite/note_with_relative_offset.c" || broken "no program"
    right=$(./prog)
    optimize prog fast ./prog
    prints "$right" "the output ($linker $kind)" ./fast
    must strip fast
    [ -s stderr ] && fail "strip complains ($linker $kind): $(said)"
    prints "$right" "the stripped output ($linker $kind)" ./fast
  done
done

echo 'SECTIONS { .note.gnu.build-id : { build_id = .; *(.note.gnu.build-id) } } INSERT AFTER .interp;' > script
for use in 'const int *id = build_id;' 'static const int *volatile id = build_id;'; do
  for flags in '-fPIE -pie' '-fno-pie -no-pie'; do
    compile prog $flags -s -Wl,-T,script <<END
extern const int build_id[] __attribute__((visibility("hidden")));
int printf(const char *, ...);
int main(void) { $use printf("%d %d %d\n", id[0], id[1], id[2]); }
END
    must "$HOTCOLD" rewrite prog --all-functions -o fast
    must strip fast
    prints '4 20 3' "a program that points at its build id ($flags)" ./fast
  done
done
