// why: a program's operator new must serve libstdc++ too, or a block that the library allocated reaches the program's operator delete
#include <cstdio>
#include <cstdlib>
#include <sstream>

constexpr std::size_t header = 16;
static long live;

void *operator new(std::size_t size) {
  live++;
  return static_cast<char *>(std::malloc(header + size)) + header;
}

void operator delete(void *block) noexcept {
  if (!block) return;
  live--;
  std::free(static_cast<char *>(block) - header);
}

void operator delete(void *block, std::size_t) noexcept { operator delete(block); }

int main() {
  long live_before = live;
  {
    std::istringstream input("a line that is too long for the small buffer of a string\n");
    std::string line;
    std::getline(input, line);
    std::puts(line.c_str());
  }
  std::printf("still live: %ld\n", live - live_before);
}
