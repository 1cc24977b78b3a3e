// why: only a table leads to the cold part, and it takes a label of its function; the offsets' labels are compared too
// build: gcc -O2 $LDFLAGS $SRC -o prog
// copied: by_addresses by_offsets
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa, cold, noreturn)) void reject(int was_add) { exit(2 + was_add); }
__attribute__((noipa)) long step(long x) { return x * 3 + 1; }

__attribute__((noipa)) long by_addresses(const unsigned char *code, long x) {
  static void *const labels[] = {&&add, &&bad, &&done};
  void *next;
  goto *(next = labels[*code++]);
add:
  x = step(x);
  goto *(next = labels[*code++]);
bad:
  reject(next == &&add);
done:
  return x;
}

__attribute__((noipa, optimize("O1"))) long by_offsets(const unsigned char *code, long x) {
  static const int offsets[] = {&&add - &&done, &&twice - &&done, 0};
  void *next;
  goto *(next = &&done + offsets[*code++]);
add:
  x = step(x + (next == &&add));
  goto *(next = &&done + offsets[*code++]);
twice:
  x = step(2 * x + (next == &&add));
  goto *(next = &&done + offsets[*code++]);
done:
  return x + (next == &&add);
}

int main(void) {
  printf("%ld %ld\n", by_addresses((const unsigned char[]){0, 0, 2}, 1), by_offsets((const unsigned char[]){0, 1, 0, 2}, 1));
}
