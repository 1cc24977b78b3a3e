; What a split costs the calls that reach the body.
; passes: hotcold-partial-inline

declare void @work(i32)

; The argument stays in its register, although the body needs none before it.
; has busy: @busy.body(ptr poison, i32 %n)
define void @busy(ptr %unused, i32 %n) {
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %body
body:
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; One seldom call does not make up for the callers in other modules.
; absent exported.body
; remark: exported is not inlined into caller: the split would cost its other callers more
define void @exported(ptr %unused, i32 %n) {
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %body
body:
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; has caller: @private.body
define internal void @private(ptr %unused, i32 %n) {
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %body
body:
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

define void @caller(i1 %c, ptr %p, i32 %n) {
  call void @busy(ptr %p, i32 %n)
  br i1 %c, label %seldom, label %end, !prof !{!"branch_weights", i32 1, i32 50}
seldom:
  call void @exported(ptr %p, i32 %n)
  call void @private(ptr %p, i32 %n)
  br label %end
end:
  ret void
}
