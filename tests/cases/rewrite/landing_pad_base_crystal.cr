# why: Crystal's personality routine gives up on an exception table that names a landing-pad base, as a new table may
# needs: crystal
# build: CRYSTAL_CACHE_DIR=$PWD/cache crystal build --no-debug -o prog $SRC ${LDFLAGS:+--link-flags=$LDFLAGS}
# train: ./prog
# run: ./prog odd
# copied: *half<Int32>:Int32 __crystal_main
@[NoInline]
def half(x)
  raise ArgumentError.new("odd") if x.odd?
  x // 2
end

stride = ARGV.empty? ? 2 : 1
sum = 0
100.times do |i|
  sum += half(i * stride)
rescue ArgumentError
  sum += 100
end
puts sum
