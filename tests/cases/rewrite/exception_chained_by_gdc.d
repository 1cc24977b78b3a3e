// why: GDC chains an exception from a finally block to the one in flight only if both meet the same exception table, so a table for each fragment loses one
// needs: gdc
// build: gdc -O2 -o prog $SRC $LDFLAGS
// train: ./prog
// run: ./prog disk-full
// copied: writeRecord _Dmain
import core.stdc.stdio;

pragma(inline, false) void writeRecord(int i) {
  if (i % 2) throw new Exception("write failed");
}

void main(string[] arguments) {
  foreach (i; 0 .. 4) {
    try {
      try {
        writeRecord(i);
      } finally {
        if (arguments.length > 1 && i == 3) throw new Exception("close failed");
      }
    } catch (Exception e) {
      printf("%d: %s, then %s\n", i, e.msg.ptr, e.next ? e.next.msg.ptr : "nothing");
    }
  }
}
