// why: LDC's run time reads exception tables with a parser of its own, which aborts on the landing-pad base that a new table names
// needs: ldc
// build: ldc2 -O2 -of=prog $SRC ${LDFLAGS:+-L--emit-relocs}
// train: ./prog
// run: ./prog odd
// copied: half _Dmain
import core.stdc.stdio;

pragma(inline, false) int half(int x) {
  if (x & 1) throw new Exception("odd");
  return x / 2;
}

void main(string[] arguments) {
  int sum, stride = arguments.length > 1 ? 1 : 2;
  foreach (i; 0 .. 100) {
    try {
      sum += half(i * stride);
    } catch (Exception) {
      sum += 100;
    }
  }
  printf("%d\n", sum);
}
