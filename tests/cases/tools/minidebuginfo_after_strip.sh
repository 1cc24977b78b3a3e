# why: a package strips the output again, so the names of new code must be in .gnu_debugdata itself
# needs: xz-utils
. "${SRC%/*}/../common.bash"

# As distributions do, this leaves out what the dynamic symbols name.
build_prog -Wl,--export-dynamic-symbol=middle
objcopy --only-keep-debug prog names && objcopy -S -K leaf -K main names && xz names && strip prog &&
  objcopy --add-section .gnu_debugdata=names.xz prog
[ "$(frames_at_crash ./prog)" = 'leaf middle main' ] || broken "gdb does not name the original's frames"
for step in 'rewrite --all-functions --split-strategy all' 'instrument --profile profile'; do
  must "$HOTCOLD" $step prog -o fast
  must strip fast
  frames=$(frames_at_crash ./fast)
  [ "$frames" = 'leaf middle main' ] || fail "${step%% *}: gdb's backtrace of the stripped output is '$frames'"
done

head -c 200 names.xz > cut && objcopy --update-section .gnu_debugdata=cut prog
must "$HOTCOLD" rewrite prog --all-functions -o fast
grep -q 'gnu_debugdata is damaged' stderr || fail "damaged names go unmentioned: $(said)"
