// why: each thread has its own aligned, initialized variables, the library's too, until its very end
#include <pthread.h>

#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

static int shared = 7;
thread_local int *pointer = &shared;
alignas(8192) thread_local char page[100] = "fresh";
thread_local std::string text = "built";
static pthread_key_t key;

__attribute__((noinline)) static void use(int id) {
  std::once_flag once;
  std::call_once(once, [&] { std::printf("once %d\n", id); });
  volatile std::uintptr_t address = reinterpret_cast<std::uintptr_t>(page);
  std::printf("%d %s %s %d\n", *pointer, page, text.c_str(), int(address % 8192));
  page[0] = '0' + id;
  text += page;
  pthread_setspecific(key, &shared);
}

int main() {
  pthread_key_create(&key, [](void *) { std::printf("at the end %s\n", page); });
  use(0);
  for (int id = 1; id < 4; id++) std::thread([id] { use(id), use(id); }).join();
  std::printf("%s\n", text.c_str());
}
