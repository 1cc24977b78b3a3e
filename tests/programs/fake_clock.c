// Preloaded into hotcold, this makes a command's times exact. The monotonic clock advances a second for each byte
// in the file `seconds`, and every child is reported to have used BUSY_SECONDS of processor time.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

__attribute__((constructor)) static void spare_the_children(void) { unsetenv("LD_PRELOAD"); }

int clock_gettime(clockid_t clock, struct timespec *now) {
  if (clock != CLOCK_MONOTONIC) return syscall(SYS_clock_gettime, clock, now);
  struct stat file;
  // Far ahead of the kernel's clock, so that a wait with a deadline still sleeps.
  *now = (struct timespec){.tv_sec = 1000000000 + (stat("seconds", &file) ? 0 : file.st_size)};
  return 0;
}

pid_t wait4(pid_t child, int *status, int options, struct rusage *usage) {
  if (usage) *usage = (struct rusage){.ru_utime.tv_sec = BUSY_SECONDS};
  return syscall(SYS_wait4, child, status, options, NULL);
}
