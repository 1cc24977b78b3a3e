// why: a library compares slots to learn whether a subclass from another file overrides a method, so its own virtual table cannot be redirected alone
// build: g++ -O2 -fPIC -shared -Wl,-Bsymbolic-functions -Wno-pmf-conversions -DLIBRARY -o libcase.so $SRC $LDFLAGS
// build: g++ -O2 -o prog $SRC -L. -lcase -Wl,-rpath,'$ORIGIN'
// target: libcase.so
// copied: apply run overrides_apply
#include <cstdio>

struct Filter {
  virtual int apply(int x);
  virtual const char *name();
  virtual ~Filter();
};

bool overrides_apply(Filter &filter);
int run(Filter &filter);

#ifdef LIBRARY
int Filter::apply(int x) {
  for (int i = 0; i < 3; i++) x = x % 3 ? x * 3 + 1 : x / 3;
  return x;
}

const char *Filter::name() { return "plain"; }
Filter::~Filter() {}

// GCC can turn a bound member function into a plain pointer.
__attribute__((noipa)) static void *apply_slot(Filter &filter) { return (void *)(filter.*&Filter::apply); }

bool overrides_apply(Filter &filter) {
  Filter plain;
  return apply_slot(filter) != apply_slot(plain);
}

int run(Filter &filter) {
  auto apply = (int (*)(Filter *, int))apply_slot(filter);
  int sum = 0;
  for (int i = 0; i < 1000; i++) sum += apply(&filter, i);
  return sum;
}
#else
struct Named : Filter {
  const char *name() override { return "named"; }
};

int main() {
  Named named;
  int sum = run(named);
  printf("%d, overrides apply: %d\n", sum, overrides_apply(named));
}
#endif
