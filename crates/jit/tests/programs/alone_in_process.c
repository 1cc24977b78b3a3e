// why: a program finds no thread, child or descriptor of the JIT's, and gets code after closing all files or outliving its parent
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNEXPECTED __attribute__((noinline, cold))

static int count(const char *path) {
  int entries = 0;
  DIR *folder = opendir(path);
  while (readdir(folder)) entries++;
  closedir(folder);
  return entries;
}

UNEXPECTED static void without_files(void) { puts("without files"); }
UNEXPECTED static void as_orphan(void) { puts("as an orphan"); }

int main(void) {
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  printf("blocked %d, children %d\n", sigismember(&blocked, SIGTERM), wait(NULL));
  printf("threads %d, descriptors %d\n", count("/proc/self/task"), count("/proc/self/fd"));
  for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  if (chdir("/") == 0) without_files();
  fflush(stdout);

  int ends[2];
  char byte;
  if (pipe(ends) == 0 && fork() == 0) {
    setsid();
    close(ends[1]);
    if (read(ends[0], &byte, 1) == 0) as_orphan();
  }
}
