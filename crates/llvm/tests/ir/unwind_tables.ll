; What unwind tables cost.
; passes: hotcold-split<merge=off>

declare void @rare(i32) cold
declare void @work(i32)

; A small region pays for its call, but not for an FDE too.
; has bare: @bare.cold.1
define void @bare(i1 %c, i32 %n) {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; absent described.cold.1
define void @described(i1 %c, i32 %n) nounwind uwtable {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; A frame pointer keeps the FDE short.
; remark: uwtable "frame-pointer"="all" }
define void @large(i1 %c, i32 %n) uwtable {
  br i1 %c, label %cold, label %end
cold:
  call void @rare(i32 %n)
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
