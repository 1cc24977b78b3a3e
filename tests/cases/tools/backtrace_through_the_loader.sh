# why: glibc's loader takes its _end for the end of its mapping, so unwinders and dladdr find none of its code beyond
. "${SRC%/*}/../common.bash"

compile library.so -shared -fPIC <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>
__attribute__((constructor)) static void report(void) {
  void *frames[50];
  Dl_info info;
  for (int i = 0, count = backtrace(frames, 50); i < count; i++)
    printf("%s ", !dladdr(frames[i], &info) ? "nowhere" : info.dli_sname ? info.dli_sname : "-");
}
END
compile prog -rdynamic -Wl,--dynamic-linker="$PWD/loader" <<'END'
#include <dlfcn.h>
int main(void) { return !dlopen("./library.so", RTLD_NOW); }
END
cp -L /lib64/ld-linux-x86-64.so.2 original && cp original loader
right=$(./prog)
[[ $right = *main* ]] || broken "the backtrace on the original loader does not reach main"

for step in 'instrument --profile profile' 'rewrite --profile profile' 'rewrite --all-functions --split-strategy all'; do
  must "$HOTCOLD" $step original -o loader
  prints "$right" "a backtrace through the loader from $step" ./prog
  prints "$right" "the same, with the loader as the program" ./loader ./prog
done
