# why: packagers run a chain of tools, each with its own idea of how a file is laid out
# needs: dwz elfutils patchelf
. "${SRC%/*}/../common.bash"

ln -s "$(command -v ld.lld-22)" ld.lld
build_prog -g -c -fPIC && mv prog prog.o
id_of() { readelf -n "$1" | awk '/Build ID/ { print $3 }'; }
complaints() { eu-elflint --gnu-ld "$1" | tr -d '0-9 ' | sort -u; }

for linker in bfd gold lld mold; do
  for kind in -pie -no-pie; do
    gcc -B. -fuse-ld=$linker $kind -Wl,--emit-relocs prog.o -o prog || broken "prog.o does not link"
    right=$(./prog)
    optimize prog fast ./prog
    new=$(comm -13 <(complaints prog) <(complaints fast) | grep -v Noerrors)
    [ "$new" ] && fail "eu-elflint ($linker $kind): $new"
    for tool in 'eu-strip -f debug' objcopy 'patchelf --add-needed libm.so.6' 'patchelf --set-interpreter /lib64/../lib64/ld-linux-x86-64.so.2'; do
      cp prog packed && $tool packed 2> /dev/null && [ "$(./packed)" = "$right" ] || continue
      cp fast packed
      must $tool packed
      prints "$right" "the output after $tool ($linker $kind)" ./packed
    done
  done

  gcc -B. -fuse-ld=$linker -shared -Wl,-soname,libprog.so.1 prog.o -o library && mkdir $linker
  must "$HOTCOLD" rewrite library --all-functions -o $linker/libprog.so.1.0
  must /sbin/ldconfig -n $linker
  [ -L $linker/libprog.so.1 ] || fail "ldconfig does not find the library's name ($linker)"
done

gcc prog.o -o prog
optimize prog fast ./prog
must dwz fast
[ "$(frames_at_crash ./fast)" = 'leaf middle main' ] || fail "after dwz, gdb's backtrace is '$(frames_at_crash ./fast)'"
gdb -nx -q -batch -ex run -ex 'gcore core' --args ./fast crash > /dev/null 2>&1
mv fast elsewhere
eu-unstrip -n --core=core | grep -q "$(id_of elsewhere)" || fail "a core dump lacks the output's build id"
