// why: dlsym and libc find the program's symbols, and the program gets the default version of libc's
#define _GNU_SOURCE
#include <dlfcn.h>
#include <error.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int exported(void) { return 1; }
int also_exported(void) __attribute__((alias("exported")));
int variable = 2;
_Thread_local int local = 3;
__attribute__((visibility("hidden"), used)) int hidden = 4;
__attribute__((used)) static int internal = 5;

// These take the place of libc's own.
static void name_program(void) { printf("the hook ran\n"); }
void (*error_print_progname)(void) = name_program;
int opterr = 0;

static char *(*volatile in_data)(const char *, char *) = realpath;

static void before_all(void) { variable += 10; }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = before_all;

__attribute__((noinline)) static int has_error(void) { return dlerror() != NULL; }

int main(void) {
  printf("%d %d\n", dlsym(RTLD_DEFAULT, "exported") == exported, dlsym(RTLD_DEFAULT, "also_exported") == exported);
  printf("%d %d\n", *(int *)dlsym(dlopen(NULL, RTLD_NOW), "variable"), dlsym(RTLD_DEFAULT, "local") == &local);
  printf("%p %p\n", dlsym(RTLD_DEFAULT, "hidden"), dlsym(RTLD_DEFAULT, "internal"));
  printf("a first call keeps dlerror: %d\n", has_error());
  printf("next: %d\n", dlsym(RTLD_NEXT, "exported") == NULL && dlsym(RTLD_NEXT, "puts") != NULL);
  Dl_info found;
  printf("%s\n", dladdr(&variable, &found) ? found.dli_sname : "nothing");
  error(0, 0, "from libc");
  printf("%c\n", getopt(2, (char *[]){"name", "-x", NULL}, "y"));
  // The oldest version of realpath takes no null pointer.
  printf("%s %s\n", realpath("/.", NULL), in_data("/.", NULL));
}
