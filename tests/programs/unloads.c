// `./prog NAME...` loads the libraries `first` and `second` and unloads those that are named. It then empties
// the profile `p`, works on, and ends by SIGBUS.
#ifdef LIBRARY
int work(int n) { return n * n + 1; }
#else
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

int main(int argc, char **argv) {
  void *first = dlopen("./first", RTLD_NOW), *second = dlopen("./second", RTLD_NOW);
  if (!first || !second) return 1;
  for (int n = 1; n < argc; n++) dlclose(strcmp(argv[n], "first") ? second : first);
  if (truncate("p", 0)) return 1;
  for (int n = 0; n < 3; n++) printf("%d ", n);
  fflush(stdout);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0});
  raise(SIGBUS);
}
#endif
