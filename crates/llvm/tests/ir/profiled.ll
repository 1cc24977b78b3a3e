; With a profile of ten million counts, in which a count of 1 is cold.
; passes: hotcold-split<merge=off>

declare void @work(i32)
declare void @rare() cold

; A cold call that runs once does not make cold the busy loop after it, whichever way leads there.
; has once: @work(i32 1)
; lacks once: minsize
; has once.cold.1: @work(i32 %
define void @once(i1 %c, i1 %d, i1 %more, i32 %n) !prof !{!"function_entry_count", i64 2} {
  br i1 %c, label %left, label %right, !prof !{!"branch_weights", i32 1, i32 1}
left:
  call void @rare()
  br label %loop
right:
  call void @rare()
  br label %loop
loop:
  call void @work(i32 1)
  br i1 %more, label %loop, label %after, !prof !{!"branch_weights", i32 2000, i32 2}
after:
  br i1 %d, label %never, label %end, !prof !{!"branch_weights", i32 0, i32 2}
; Large weights where nothing ran are not counts.
never:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br i1 %more, label %never, label %end, !prof !{!"branch_weights", i32 127, i32 1}
end:
  ret void
}

; remark: kernel is left alone: the program spends its time in this loop
; absent kernel.cold.1
define void @kernel(i1 %c, i1 %more, i32 %n) !prof !{!"function_entry_count", i64 1000} {
  br label %loop
loop:
  br i1 %c, label %side, label %next, !prof !{!"branch_weights", i32 0, i32 1000000}
side:
  call void @rare()
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %next
next:
  br i1 %more, label %loop, label %end, !prof !{!"branch_weights", i32 999000, i32 1000}
end:
  ret void
}

; In a busy loop, other input may well take the side that the training never took.
; absent short_loop.cold.1
define void @short_loop(i1 %c, i1 %more, i32 %n) !prof !{!"function_entry_count", i64 100000} {
  br label %loop
loop:
  br i1 %c, label %side, label %next, !prof !{!"branch_weights", i32 0, i32 1000000}
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %next
next:
  br i1 %more, label %loop, label %end, !prof !{!"branch_weights", i32 900000, i32 100000}
end:
  ret void
}

; has minor_loop.cold.1: @work
define void @minor_loop(i1 %c, i1 %more, i32 %n) !prof !{!"function_entry_count", i64 2} {
  br label %loop
loop:
  br i1 %c, label %side, label %next, !prof !{!"branch_weights", i32 0, i32 900}
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %next
next:
  br i1 %more, label %loop, label %end, !prof !{!"branch_weights", i32 898, i32 2}
end:
  ret void
}

; Outside loops, one more call matters only to code that has none.
; absent busy_leaf.cold.1
define void @busy_leaf(i1 %c, ptr %p, i32 %n) !prof !{!"function_entry_count", i64 100000} {
  br i1 %c, label %side, label %end, !prof !{!"branch_weights", i32 0, i32 100000}
side:
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  store volatile i32 %n, ptr %p
  br label %end
end:
  ret void
}

; has busy_caller.cold.1: @work
define void @busy_caller(i1 %c, ptr %p, i32 %n) !prof !{!"function_entry_count", i64 100000} {
  br i1 %c, label %side, label %end, !prof !{!"branch_weights", i32 0, i32 100000}
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

!llvm.module.flags = !{!0}
!0 = !{i32 1, !"ProfileSummary", !{!1, !2, !3, !4, !5, !6, !7, !8}}
!1 = !{!"ProfileFormat", !"InstrProf"}
!2 = !{!"TotalCount", i64 10000000}
!3 = !{!"MaxCount", i64 1000000}
!4 = !{!"MaxInternalCount", i64 1000000}
!5 = !{!"MaxFunctionCount", i64 100000}
!6 = !{!"NumCounts", i64 100}
!7 = !{!"NumFunctions", i64 10}
!8 = !{!"DetailedSummary", !{!{i32 990000, i64 1000, i32 10}, !{i32 999999, i64 1, i32 100}}}
