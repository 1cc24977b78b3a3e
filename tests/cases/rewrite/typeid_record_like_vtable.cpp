// why: a record of a zero, a typeid and a function looks like a virtual table, and redirecting it alone gives the function two addresses
// build: g++ -O2 -o prog $SRC $LDFLAGS
// copied: drop_small main
#include <cstdio>
#include <typeinfo>

struct Small { int value; };
struct Large { long value; };

static void drop_small(void *count) { *(volatile int *)count += 1; }
static void drop_large(void *count) { *(volatile int *)count += 2; }

struct Operations {
  long offset;
  const std::type_info *type;
  void (*drop)(void *);
};

static const Operations operations[] = {{0, &typeid(Small), drop_small}, {0, &typeid(Large), drop_large}};
void (*volatile default_drop)(void *) = drop_small;

int main(int argc, char **) {
  const Operations *volatile chosen = &operations[argc - 1];
  int count = 0;
  for (int i = 0; i < 1000; i++) chosen->drop(&count);
  printf("%d, same: %d\n", count, chosen->drop == default_drop);
}
