; What is cold, and which functions are left alone.
; passes: hotcold-split<force;merge=off>

declare void @work(i32)
declare void @rare() cold
declare void @longjmp() noreturn
declare void @__cxa_throw() noreturn
declare void @llvm.ubsantrap(i8)

; has cold_call.cold.1: @rare
; lacks cold_call: @work
define void @cold_call(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @rare()
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; has weights.cold.1: @work
define void @weights(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end, !prof !{!"branch_weights", i32 1, i32 2000}
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; absent mild_weights.cold.1
define void @mild_weights(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end, !prof !{!"branch_weights", i32 1, i32 20}
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; has dead_end.cold.1: noreturn
define void @dead_end(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  unreachable
end:
  ret void
}

; has throws.cold.1: @__cxa_throw
define void @throws(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @__cxa_throw()
  unreachable
end:
  ret void
}

; absent jumps.cold.1
define void @jumps(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @longjmp()
  unreachable
end:
  ret void
}

; absent traps.cold.1
define void @traps(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @llvm.ubsantrap(i8 0)
  unreachable
end:
  ret void
}

; absent unoptimized.cold.1
define void @unoptimized(i1 %c, i32 %n) noinline optnone {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @rare()
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; absent inlined.cold.1
; remark: inlined is left alone: it is marked alwaysinline
define void @inlined(i1 %c, i32 %n) alwaysinline {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @rare()
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; remark: bare is left alone: it is marked naked
define void @bare() naked {
  call void @rare()
  unreachable
}

; remark: insists is left alone: it is marked hot
; lacks insists: minsize
define void @insists() hot {
  call void @rare()
  ret void
}

; absent sanitized.cold.1
define void @sanitized(i1 %c, i32 %n) sanitize_address {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @rare()
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; absent from_entry.cold.1
; has from_entry: cold minsize
define void @from_entry(i1 %c, i32 %n) {
  call void @rare()
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; lacks never_returns: cold
define void @never_returns(i32 %n) noreturn {
  call void @work(i32 %n)
  unreachable
}

; A loop that only a failure ends is not cold, and neither is what follows a long loop.
; has serves: @work
; lacks serves: minsize
define void @serves(i1 %c, i32 %n) {
  br label %loop
loop:
  call void @work(i32 %n)
  br i1 %c, label %loop, label %fail
fail:
  call void @__cxa_throw()
  unreachable
}

; absent long_loop.cold.1
define void @long_loop(i1 %c, i32 %n) {
  br label %loop
loop:
  br i1 %c, label %loop, label %end, !prof !{!"branch_weights", i32 2000, i32 1}
end:
  call void @work(i32 %n)
  ret void
}

; has helper: !section_prefix
define internal void @helper() {
  ret void
}

; lacks shared_helper: !section_prefix
define internal void @shared_helper() {
  ret void
}

define void @uses_helpers(i1 %c, i32 %n) {
  call void @shared_helper()
  br i1 %c, label %side, label %end
side:
  call void @rare()
  call void @helper()
  call void @shared_helper()
  br label %end
end:
  ret void
}
