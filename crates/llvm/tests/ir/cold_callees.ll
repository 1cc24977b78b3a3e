; A function whose address only a failure takes is cold, but not one that cold code registers.
; passes: hotcold-split

declare void @panic(ptr) cold noreturn
declare void @register(ptr) cold

@methods = private constant { ptr, ptr } { ptr @formats, ptr @shared }
@exported = constant ptr @shared

; has formats: minsize
define internal void @formats() {
  ret void
}

; lacks shared: minsize
define internal void @shared() {
  ret void
}

; lacks callback: minsize
define internal void @callback() {
  ret void
}

define void @f(i1 %fails, i1 %first) {
  br i1 %fails, label %fail, label %next
fail:
  call void @panic(ptr @methods)
  unreachable
next:
  br i1 %first, label %setup, label %end
setup:
  call void @register(ptr @callback)
  br label %end
end:
  ret void
}
