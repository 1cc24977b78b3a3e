// `refuse perf|ptrace|unshare COMMAND...` runs COMMAND as under a kernel that forbids that call.
// `refuse mprotect COMMAND...` only forbids making memory executable, as hardened services do.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int is_perf = !strcmp(argv[1], "perf");
  int call = is_perf ? SYS_perf_event_open : !strcmp(argv[1], "ptrace") ? SYS_ptrace : SYS_unshare;
  if (!strcmp(argv[1], "mprotect")) call = SYS_mprotect;
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, call == SYS_mprotect ? 0 : 2, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (is_perf ? EACCES : EPERM)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 126;
  execvp(argv[2], argv + 2);
  return 127;
}
