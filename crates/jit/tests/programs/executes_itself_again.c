// why: a program starts its worker by executing /proc/self/exe, also from a child, with no environment and no open files
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) static void work(const char *name) { printf("started again as %s\n", name); }

int main(int argc, char **argv) {
  if (argc > 1) {
    work(argv[1]);
    printf("children: %d\n", wait(NULL));
    fflush(stdout);
    if (argv[1][0] == 'w') execl("/proc/self/exe", argv[0], "third", (char *)NULL);
    return 0;
  }
  if (fork() == 0) {
    close(0);
    execle("/proc/self/exe", argv[0], "child", (char *)NULL, (char *[]){NULL});
    _exit(1);
  }
  wait(NULL);
  execl("/proc/self/exe", argv[0], "worker", (char *)NULL);
  perror("execl");
  return 1;
}
