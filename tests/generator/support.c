// The library that generated programs call through their PLT. It is built once for each compiler.
#include "support.h"

#include <setjmp.h>
#include <unwind.h>

static jmp_buf *innermost;
static u raised;

static _Unwind_Reason_Code stop_at_catcher(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                           struct _Unwind_Exception *error, struct _Unwind_Context *frame,
                                           void *unused) {
  if (_Unwind_GetCFA(frame) > (u)innermost) _longjmp(*innermost, 1);
  return _URC_NO_REASON;
}

void raise_error(u value) {
  static struct _Unwind_Exception error;
  raised = value;
  _Unwind_ForcedUnwind(&error, stop_at_catcher, 0);
  __builtin_trap();
}

u catch_error(u (*function)(u), u argument) {
  jmp_buf here, *outer = innermost;
  innermost = &here;
  u result = _setjmp(here) ? raised : function(argument);
  innermost = outer;
  return result;
}

u library_plain(u a, u b) { return a * 3 + b; }
MS_ABI u library_ms_abi(u a, u b, u c, u d, u e, u f) { return (a + b * 3) ^ (c + d * 5) ^ (e + f * 9); }

#ifdef __clang__
PRESERVE_NONE u library_preserve_none(u a, u b, u c, u d, u e, u f, u g, u h, u i, u j, u k, u l) {
  return (a + b * 3) ^ (c + d * 5) ^ (e + f * 9) ^ (g + h * 2) ^ (i + j * 4) ^ (k + l * 8);
}
PRESERVE_MOST u library_preserve_most(u a, u b, u c) { return a + b * 3 + c * 5; }
PRESERVE_ALL u library_preserve_all(u a, u b, u c) { return a + b * 5 + c * 9; }
REGCALL u library_regcall(u a, u b, u c, u d, u e, u f, u g, u h, u i, u j, u k) {
  return (a + b * 3) ^ (c + d * 5) ^ (e + f * 9) ^ (g + h * 2) ^ (i + j * 4) ^ k;
}
#endif
