// Prints all that a program and its libraries can learn of where they lie. With `which`, it prints
// instead a number for each of the three files that tells an output from its original.
//
// It is built as app/bin/tool, app/lib/libnear.so (-DPART=near) and app/plugins/far.so (-DPART=far).
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));

static void describe(int which) {
  Dl_info own;
  for (volatile unsigned i = 0, sum = 0; i < 300000; i++) sum = sum % 3 ? sum * 5 + 1 : sum / 3 + i;
  if (which) printf("%lu\n", __ehdr_start.e_shoff);
  else if (dladdr(&__ehdr_start, &own)) puts(own.dli_fname);
}

#ifdef PART
// More than a loader with an auditor has room for.
#ifdef LARGE_TLS
__thread char room[100000] __attribute__((tls_model("initial-exec")));
char *room_of_thread(void) { return room; }
#endif
void PART(int which) { describe(which); }
#else
void near(int which);

int main(int argc, char **argv) {
  int which = argc > 1;
  char path[4096] = {0}, *heap = sbrk(1 << 20);
  if (heap == (char *)-1 || readlink("/proc/self/exe", path, 4000) < 0) return 1;
  memset(heap, 1, 1 << 20);
  if (!which) printf("%s %s %s %s\n", path, argv[0], (char *)getauxval(AT_EXECFN), getenv("GLIBC_TUNABLES"));
  describe(which);
  near(which);
  strcpy(strrchr(path, '/'), "/../plugins/far.so");
  void *plugin = dlopen(path, RTLD_NOW);
  if (!plugin || plugin != dlopen("$ORIGIN/../plugins/far.so", RTLD_NOW)) return 2;
  ((void (*)(int))dlsym(plugin, "far"))(which);
}
#endif
