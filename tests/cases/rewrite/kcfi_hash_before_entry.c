// why: under KCFI each call through a pointer reads a type hash in the bytes before the function, which a bare copy lacks
// build: clang-22 -O2 -fsanitize=kcfi -fPIC -shared -DLIBRARY -o libcase.so $SRC $LDFLAGS
// build: clang-22 -O2 -fsanitize=kcfi -o prog $SRC -L. -lcase -Wl,-rpath,'$ORIGIN'
// target: libcase.so
// copied: grow
#include <stdio.h>

unsigned grow(unsigned x);

#ifdef LIBRARY
unsigned grow(unsigned x) { return x % 3 ? x * 5 + 1 : x + 7; }
#else
unsigned (*volatile step)(unsigned) = grow;

int main(void) {
  unsigned x = 1;
  for (int i = 0; i < 10000; i++) x = step(x);
  printf("%u\n", x);
}
#endif
