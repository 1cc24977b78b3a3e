// why: the loader fills in the caught types of this exception table, so a copy made from the file holds zeros, which catch everything
// build: clang++-22 -O2 -fno-pic -mcmodel=large -c -o main.o $SRC
// build: objcopy --set-section-flags '.gcc_except_table*=alloc,load,data,contents' main.o
// build: clang++-22 -no-pie -fuse-ld=gold -o prog main.o $LDFLAGS
// copied: main
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

int main() {
  const char *texts[] = {"12", "x", "99999999999"};
  long sum = 0;
  for (int i = 0; i < 300; i++) {
    try {
      sum += std::stoi(texts[i % 3]);
    } catch (const std::bad_alloc &) {
      sum += 1000000;
    } catch (const std::invalid_argument &) {
      sum += 1;
    } catch (const std::out_of_range &) {
      sum += 1000;
    }
  }
  printf("%ld\n", sum);
}
