// why: a program finds its dynamic section as `_DYNAMIC`, and the loader's list of libraries through that
#include <link.h>
#include <stdio.h>

extern ElfW(Dyn) _DYNAMIC[] __attribute__((weak));

int main(void) {
  for (ElfW(Dyn) *entry = _DYNAMIC; entry && entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_DEBUG) printf("%d\n", ((struct r_debug *)entry->d_un.d_ptr)->r_map->l_ld == _DYNAMIC);
}
