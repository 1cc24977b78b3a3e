# why: profilers that unwind by .sframe stop at code that it does not cover
. "${SRC%/*}/../common.bash"

# The rules of the rows of FUNCTION's last entry in FILE.
rules() {
  readelf --sframe "$1" | awk -v pc="0x$(nm -n "$1" | awk -v name="$2" '$3 == name { at = $1 } END { print at }' | sed 's/^0*//')," '
    $1 == "func" { is_it = $6 == pc } is_it && /^ *0/ { print $2, $3 }' | sort -u | xargs
}

for flag in -fomit-frame-pointer -fno-omit-frame-pointer; do
  build_prog -Wa,--gsframe $flag
  must "$HOTCOLD" rewrite prog --all-functions -o fast
  for function in leaf middle main; do
    [ "$(rules prog $function)" ] || broken "the original's .sframe lacks $function"
    [ "$(rules fast $function)" = "$(rules prog $function)" ] || fail "the copy of $function has '$(rules fast $function)'"
  done
  segment=$(readelf -lW fast | awk '/GNU_SFRAME/ { print $3 }')
  readelf -SW fast | grep -q " \.sframe .* ${segment#0x} " || fail "the program header leads to the old section"
done
