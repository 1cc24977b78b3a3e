// Calls work() a thousand times, in the circumstances that its argument names.
#define _GNU_SOURCE
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

unsigned work(unsigned x);

#ifndef USES_LIBRARY
__attribute__((noipa)) unsigned work(unsigned x) {
  while (x > 100) x = x & 1 ? x / 3 : x / 2 + 7;
  return x * 977;
}
#endif

#ifndef LIBRARY
static void *batch(void *unused) {
  unsigned long sum = 0;
  for (unsigned i = 0; i < 1000; i++) sum += work(sum + i);
  return (void *)sum;
}

static void report(void *sum) {
  char line[32];
  if (write(1, line, snprintf(line, sizeof line, "%lu\n", (unsigned long)sum)) < 0) abort();
}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  if (!strcmp(mode, "fork") && fork() != 0) return wait(NULL) < 0;
  // From here on, opening a file is fatal.
  if (!strcmp(mode, "sandbox") && prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) abort();
  report(batch(NULL));
  if (!strcmp(mode, "killed")) raise(SIGKILL);
  if (!strcmp(mode, "system") && system(argv[2]) == 0) report(batch(NULL));
  if (!strcmp(mode, "serve") && fopen("ready", "w")) pause();
  if (!strcmp(mode, "threads")) {
    pthread_t threads[3];
    void *sum;
    for (int n = 0; n < 3; n++) pthread_create(&threads[n], NULL, batch, NULL);
    for (int n = 0; n < 3; n++) pthread_join(threads[n], &sum), report(sum);
  }
  return syscall(SYS_exit, 0);
}
#endif
