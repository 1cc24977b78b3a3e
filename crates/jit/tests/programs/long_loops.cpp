// why: a loop that leaves quick code takes its values, variables, handlers and result along
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <string>
#include <vector>

#define CALLED __attribute__((noinline))
static volatile int rounds = 300000;

CALLED static long check(long value) {
  if (value % 100003 == 100002) throw value;
  return value;
}

CALLED static std::string nested(const std::string &prefix) {
  std::vector<long> sums(7);
  long double fraction = 0;
  __int128 wide = 1;
  for (int outer = 0; outer < 3; outer++) {
    std::string kept = prefix + std::to_string(check(outer));
    for (int middle = 0; middle < 2; middle++) {
      long before = check(middle + outer);
      for (int inner = 0; inner < rounds; inner++) {
        try {
          sums[inner % 7] += check(inner) + before + kept.size();
        } catch (long thrown) {
          sums[0] -= thrown;
        }
        fraction += 0.25L, wide = (wide * 3 + inner) % ((__int128)1 << 100);
      }
    }
  }
  return std::to_string(sums[0] + sums[6]) + " " + std::to_string(fraction) + " " + std::to_string(long(wide >> 40));
}

CALLED static void thrown_through() {
  struct Guard { ~Guard() { std::puts("unwound"); } } guard;
  for (long i = 0;; i++) check(i);
}

// The loop runs after the exception has landed, and before its handler is chosen.
struct Slow {
  __attribute__((always_inline)) ~Slow() {
    for (int i = 0; i < rounds; i++) {}
  }
};

CALLED static int while_unwinding(int kind) {
  try {
    check(kind);
  } catch (char) {
    return -1;
  }
  try {
    Slow slow;
    check(100002);
  } catch (float) {
    return -2;
  } catch (long) {
    return kind;
  }
  return -3;
}

CALLED static unsigned two_entries(unsigned x) {
  int left = rounds;
  if (x & 1) goto odd;
  for (;;) {
    x = x * 5 + check(1);
  odd:
    x ^= x >> 3;
    if (--left == 0) return x;
  }
}

CALLED static long interpret() {
  static void *const labels[] = {&&add, &&mix, &&again};
  void *volatile saved = &&done;
  long value = 0, left = rounds;
add:
  value += left;
  goto *labels[1 + value % 2];
mix:
  value ^= value >> 7;
again:
  goto *(--left ? labels[value % 2] : saved);
done:
  return value;
}

// These three depend on their own frame.
CALLED static long variadic(int count, ...) {
  long total = 0;
  for (int i = 0; i < rounds; i++) {
    va_list list;
    va_start(list, count);
    total += va_arg(list, int) + i;
    va_end(list);
  }
  return total;
}

CALLED static long arrays() {
  long total = 0;
  for (int i = 0; i < rounds; i++) {
    volatile char room[i % 100 + 1];
    room[i % 100] = i;
    total += room[i % 100];
  }
  return total;
}

static std::jmp_buf back;
CALLED static int jumps() {
  volatile int count = 0;
  while (count < rounds)
    if (!setjmp(back)) count = count + 1, std::longjmp(back, 1);
  return count;
}

int main() {
  std::puts(nested("a prefix too long for the small buffer").c_str());
  try {
    thrown_through();
  } catch (long thrown) {
    std::printf("%ld\n", thrown);
  }
  std::printf("%d\n", while_unwinding(rounds));
  std::printf("%u %u %ld\n", two_entries(rounds), two_entries(rounds + 1), interpret());
  std::printf("%ld %ld %d\n", variadic(1, 5), arrays(), jumps());
}
