# why: each fragment needs its own rows in .debug_frame, also if that is compressed, or is all the debug information
. "${SRC%/*}/../common.bash"

for build in 'gcc -gz' 'clang-22 -fno-omit-frame-pointer'; do
  CC=${build% *} build_prog -g -fno-asynchronous-unwind-tables -fno-unwind-tables ${build#* }
  must objcopy --strip-debug --keep-section=.debug_frame prog bare
  for step in 'rewrite prog --all-functions --split-strategy all' 'rewrite bare --all-functions' 'instrument prog --profile profile'; do
    rm -f profile
    must "$HOTCOLD" $step -o fast
    frames=$(frames_at_crash ./fast)
    [ "$frames" = 'leaf middle main' ] || fail "$build, $step: gdb's backtrace is '$frames'"
  done
done
