; Attributes and metadata that forbid moving, copying or merging.
; passes: hotcold-split<force>

declare void @rare(ptr) cold
declare void @plain()
declare void @unmerged() nomerge

; absent marked_callee.cold.1
define void @marked_callee(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void @unmerged()
  br label %end
end:
  ret void
}

; absent marked_call.cold.1
define void @marked_call(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void @plain() nomerge
  br label %end
end:
  ret void
}

; absent marked_indirect.cold.1
define void @marked_indirect(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void %p() nomerge
  br label %end
end:
  ret void
}

; absent single.cold.1
define void @single(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void @plain() noduplicate
  br label %end
end:
  ret void
}

; absent together.cold.1
define void @together(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void @plain() convergent
  br label %end
end:
  ret void
}

; remark: whole is left alone: it is marked nooutline
define void @whole(i1 %c, ptr %p) "nooutline" {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void @plain()
  br label %end
end:
  ret void
}

; A part may be reached by a tail call, on the stack that its parent was given.
; remark: noinline optsize alignstack=32
; has realigned: @realigned.cold.1
define void @realigned(i1 %c, ptr %p) alignstack(32) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  call void @plain()
  br label %end
end:
  ret void
}

; Only equal metadata is merged.
; has listed: @listed.cold.1
; has unlisted: @unlisted.cold.1
; has listed_too: @listed.cold.1
define void @listed(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  store atomic i8 0, ptr %p seq_cst, align 1, !pcsections !{!"atomics"}
  br label %end
end:
  ret void
}

define void @unlisted(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  store atomic i8 0, ptr %p seq_cst, align 1
  br label %end
end:
  ret void
}

define void @listed_too(i1 %c, ptr %p) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(ptr %p)
  store atomic i8 0, ptr %p seq_cst, align 1, !pcsections !{!"atomics"}
  br label %end
end:
  ret void
}

; passes: hotcold-partial-inline<force>

define void @guarded(i1 %c, ptr %p) {
  br i1 %c, label %end, label %body
body:
  call void @plain()
  br label %end
end:
  ret void
}

define void @guarded_unmerged(i1 %c, ptr %p) nomerge {
  br i1 %c, label %end, label %body
body:
  call void @plain()
  br label %end
end:
  ret void
}

define void @guarded_whole(i1 %c, ptr %p) "nooutline" {
  br i1 %c, label %end, label %body
body:
  call void @plain()
  br label %end
end:
  ret void
}

define void @guarded_replaceable(i1 %c, ptr %p) "loader-replaceable" {
  br i1 %c, label %end, label %body
body:
  call void @plain()
  br label %end
end:
  ret void
}

; has usual_call: @guarded.body
define void @usual_call(i1 %c, ptr %p) {
  call void @guarded(i1 %c, ptr %p)
  ret void
}

; lacks kept_calls: .body
define void @kept_calls(i1 %c, ptr %p) {
  call void @guarded(i1 %c, ptr %p) nomerge
  call void @guarded(i1 %c, ptr %p) noduplicate
  call void @guarded_unmerged(i1 %c, ptr %p)
  call void @guarded_whole(i1 %c, ptr %p)
  call void @guarded_replaceable(i1 %c, ptr %p)
  ret void
}
