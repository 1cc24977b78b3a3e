; The functions that outlining makes.
; passes: hotcold-split<threshold=1000>
; absent first.cold.1
; remark: cold code stays in first
; passes: hotcold-split<merge=off>
; has second.cold.1: comdat($second)
; passes: hotcold-split<section=.rare>

declare void @work(i32)
declare void @rare() cold
$first = comdat any
$second = comdat any

; has first.cold.1: internal fastcc
; has first.cold.1: cold minsize noinline
; has first.cold.1: section ".rare"
; has first.cold.1: !prof
; remark: !{!"function_entry_count", i64 0}
define linkonce_odr void @first(i1 %c, i32 %n) comdat {
  br i1 %c, label %side, label %end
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
  call void @work(i32 1)
  br label %end
end:
  ret void
}

; A body that serves two comdats is in neither. The constant that differs is passed.
; absent second.cold.1
; has second: @first.cold.1(i32 %n, i32 2)
; lacks first.cold.1: comdat
define linkonce_odr void @second(i1 %c, i32 %n) comdat {
  br i1 %c, label %side, label %end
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
  call void @work(i32 2)
  br label %end
end:
  ret void
}

; has placed.cold.1: section ".init"
define void @placed(i1 %c, i32 %n) section ".init" {
  br i1 %c, label %side, label %end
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
  call void @work(i32 1)
  br label %end
end:
  ret void
}

; has featured.cold.1: +avx2
; lacks featured.cold.1: patchable
define void @featured(i1 %c, i32 %n) "target-features"="+avx2" "patchable-function-entry"="2" {
  br i1 %c, label %side, label %end
side:
  call void @rare()
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; absent tiny.cold.1
define void @tiny(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @rare()
  br label %end
end:
  ret void
}

; A slot that only cold code uses moves. A call that gets the address of another is no tail call.
; has slots.cold.1: %own = alloca
; has slots: %shared = alloca
; lacks slots: tail call
define void @slots(i1 %c, i32 %n) {
  %own = alloca i64
  %shared = alloca i64
  call void @fill(ptr %shared)
  br i1 %c, label %side, label %end
side:
  call void @rare()
  call void @fill(ptr %own)
  call void @fill(ptr %shared)
  call void @work(i32 %n)
  call void @work(i32 %n)
  br label %end
end:
  ret void
}
declare void @fill(ptr)
