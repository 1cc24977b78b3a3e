// why: a program counts on a fault when it writes to a constant or to code, and on no page being writable and executable
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static sigjmp_buf back;
static int variable;
static int *const relocated[] = {&variable, &variable + 1};
static const char zeros[5 << 20];
__attribute__((section("table"), used)) static const int in_section = 1;

static void on_fault(int number) { siglongjmp(back, 1); }

__attribute__((noinline)) static int is_writable(const void *address) {
  volatile char *volatile byte = (char *)address;
  signal(SIGSEGV, on_fault);
  if (sigsetjmp(back, 1)) return 0;
  *byte = *byte;
  return 1;
}

static int has_writable_code(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  char line[600];
  int found = 0;
  while (fgets(line, sizeof line, maps)) found |= strstr(line, " rwx") != NULL;
  fclose(maps);
  return found;
}

int main(void) {
  const void *body;
  __asm__("lea (%%rip), %0" : "=r"(body));
  const void *places[] = {"constant", relocated, zeros + sizeof zeros - 1, &in_section, main, body, &variable};
  for (int i = 0; i < 7; i++) printf("%d", is_writable(places[i]));
  printf("\nwritable code: %d\n", has_writable_code());
}
