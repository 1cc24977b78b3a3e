# why: the symbols that name new code must reach dladdr through either hash table and C library, and no lookup or linker
# needs: musl-tools
. "${SRC%/*}/../common.bash"

cat > library.c <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
__attribute__((noipa)) static const char *caller(void) {
  Dl_info info;
  return dladdr(__builtin_return_address(0), &info) && info.dli_sname ? info.dli_sname : "none";
}
__attribute__((noipa)) static const char *hidden(void) { const char *volatile name = caller(); return name; }
const char *first(int n) { const char *volatile name = n ? caller() : hidden(); return name; }
const char *second(int n) { const char *volatile name = n ? caller() : "second"; return name; }
#ifdef __GLIBC__
__asm__(".symver first, pick@OLD; .symver second, pick@@NEW");
#endif
// musl lets a symbol without a size name all that follows it.
__asm__(".globl end_mark; .pushsection .bss; end_mark: .zero 8; .popsection");
END
echo 'OLD { global: *; }; NEW { } OLD;' > versions
cat > user.c <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
const char *first(int), *second(int);
static long offset(void *address) {
  Dl_info info;
  return address && dladdr(address, &info) ? (char *)address - (char *)info.dli_fbase : -1;
}
int main(void) {
  printf("%s %s %s", first(1), first(0), second(1));
  const char *names[] = {"first", "second", "pick", "hidden", ""};
  for (int i = 0; i < 5; i++) printf(" %lx", offset(dlsym(RTLD_DEFAULT, names[i])));
#ifdef __GLIBC__
  printf(" %lx %lx", offset(dlvsym(RTLD_DEFAULT, "pick", "OLD")), offset(dlvsym(RTLD_DEFAULT, "pick", "NEW")));
#endif
}
END

mkdir fast
for compiler in gcc musl-gcc; do
  for style in gnu sysv both; do
    versions=$([ $compiler = gcc ] && echo -Wl,--version-script=versions)
    CC=$compiler compile libcase.so -shared -fPIC -Wl,--hash-style=$style $versions < library.c
    CC=$compiler compile user -fPIE -pie -L. -lcase < user.c
    right=$(LD_LIBRARY_PATH=. ./user)
    for step in 'rewrite --all-functions --split-strategy all' 'instrument --profile profile'; do
      rm -f profile
      must "$HOTCOLD" $step libcase.so -o fast/libcase.so
      [ "$(nm -D fast/libcase.so)" = "$(nm -D libcase.so)" ] || fail "nm -D shows other symbols ($compiler, $style)"
      prints "$right" "${step%% *} ($compiler, $style)" env LD_LIBRARY_PATH=fast ./user
      must strip fast/libcase.so
      must patchelf --set-rpath /a/rather/long/path/to/some/libraries fast/libcase.so
      prints "$right" "${step%% *}, stripped and patched ($compiler, $style)" env LD_LIBRARY_PATH=fast ./user
    done
  done
done
