// Runs the `start` of a generated program that is a shared library: host LIBRARY ARGUMENT
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
  if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
  int (*start)(int, char **) = dlsym(library, "start");
  return start(argc - 1, argv + 1);
}
