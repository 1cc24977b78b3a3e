// What every generated program may use. It includes no header, so that a program compiles quickly.
typedef unsigned long u;

#define PLAIN
#define MS_ABI __attribute__((ms_abi))
#define PRESERVE_NONE __attribute__((preserve_none))
#define PRESERVE_MOST __attribute__((preserve_most))
#define PRESERVE_ALL __attribute__((preserve_all))
#define REGCALL __attribute__((regcall))
#define NO_CALLER_SAVED __attribute__((no_caller_saved_registers))

// A function stays one function under its own name, but GCC's callers still learn which registers it leaves alone.
#ifdef __clang__
#define WHOLE __attribute__((noinline, used))
#define MUSTTAIL __attribute__((musttail))
#else
#define WHOLE __attribute__((noinline, noclone, used))
#define MUSTTAIL
#endif
#define HIDDEN __attribute__((visibility("hidden")))
#define EXPORTED

#ifdef __cplusplus
extern "C" {
#endif
int printf(const char *, ...);
void *dlsym(void *, const char *);

// C's stand-ins for throw and catch. They unwind by force, so cleanups run.
__attribute__((noreturn)) void raise_error(u value);
u catch_error(u (*function)(u), u argument);

u library_plain(u, u);
MS_ABI u library_ms_abi(u, u, u, u, u, u);
#ifdef __clang__
PRESERVE_NONE u library_preserve_none(u, u, u, u, u, u, u, u, u, u, u, u);
PRESERVE_MOST u library_preserve_most(u, u, u);
PRESERVE_ALL u library_preserve_all(u, u, u);
REGCALL u library_regcall(u, u, u, u, u, u, u, u, u, u, u);
#endif
#ifdef __cplusplus
}
#endif
