; The parts of one function share a function, and so an unwind entry.
; passes: hotcold-split<force>

declare void @rare(i32) cold
declare void @other(ptr, double) cold
declare i64 @compute(ptr) cold
declare void @work()

; An integer and a pointer share a register, and a part without a result joins one that has one.
; absent mixed.cold.2
; absent mixed.cold.3
; has mixed: @mixed.cold.1(i8 0, ptr %
; has mixed: @mixed.cold.1(i8 1, ptr %p, double %x)
; has mixed: @mixed.cold.1(i8 2, ptr %p, double poison)
; has mixed.cold.1: ret i64 poison
; remark: mixed.cold.3 becomes an entry of mixed.cold.1
define i64 @mixed(i1 %a, i1 %b, i1 %c, i32 %n, ptr %p, double %x) {
  br i1 %a, label %first, label %second_test
first:
  call void @rare(i32 %n)
  br label %second_test
second_test:
  call void @work()
  br i1 %b, label %second, label %third_test
second:
  call void @other(ptr %p, double %x)
  br label %third_test
third_test:
  call void @work()
  br i1 %c, label %third, label %end
third:
  %computed = call i64 @compute(ptr %p)
  br label %end
end:
  %result = phi i64 [ %computed, %third ], [ 0, %third_test ]
  call void @work()
  ret i64 %result
}

; The C API calls these constants instructions.
; has wrapped.cold.1: dso_local_equivalent @work
; has wrapped.cold.1: no_cfi @work
define void @wrapped(i1 %c) {
  br i1 %c, label %cold, label %end
cold:
  call void @other(ptr dso_local_equivalent @work, double 0.0)
  call void @other(ptr no_cfi @work, double 0.0)
  br label %end
end:
  ret void
}

; passes: hotcold-split<force;combine=off>
; has mixed: @mixed.cold.3(ptr %p)
