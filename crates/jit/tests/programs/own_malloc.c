// why: a program's malloc must serve libc too, or strdup hands it a block that its own allocator never gave out
// build: clang-22 -O2 -fno-builtin $PASSES -o prog $SRC
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct block {
  size_t size;
  _Alignas(16) char bytes[];
};

static _Alignas(16) char pool[256 << 20];
static _Atomic size_t used;

static int in_pool(const void *address) {
  return (const char *)address >= pool && (const char *)address < pool + sizeof pool;
}

void *malloc(size_t size) {
  size_t room = sizeof(struct block) + (size + 15) / 16 * 16;
  size_t end = used += room;
  if (end > sizeof pool) return NULL;
  struct block *block = (struct block *)(pool + end - room);
  block->size = size;
  return block->bytes;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *old, size_t size) {
  void *fresh = malloc(size);
  if (old && fresh) {
    size_t old_size = ((struct block *)old - 1)->size;
    memcpy(fresh, old, old_size < size ? old_size : size);
  }
  return fresh;
}

void free(void *address) {}

int main(void) {
  char *copy = strdup("text");
  printf("%s, from the pool: %d\n", copy, in_pool(copy));
  free(copy);
}
