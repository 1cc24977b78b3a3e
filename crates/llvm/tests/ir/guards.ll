; Partial inlining.
; passes: hotcold-partial-inline<guard-blocks=1>
; absent exported.body
; passes: hotcold-partial-inline<guard-instructions=2>
; absent exported.body
; passes: hotcold-partial-inline<guard-growth=0>
; remark: have used up guard-growth
; passes: hotcold-partial-inline<force>

declare i32 @work(i32)

; The function keeps its guard, and the body exists once.
; has exported: tail call fastcc i32 @exported.body
; lacks exported: @work
; has exported.body: @work
; has caller: icmp sgt i32 %n, 9
; has caller: @exported.body
; lacks caller: @work
define i32 @exported(i32 %n) {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %second
second:
  %large = icmp sgt i32 %n, 9
  br i1 %large, label %end, label %body
body:
  %next = phi i32 [ %n, %second ], [ %less, %body ]
  %less = call i32 @work(i32 %next)
  %more = icmp ne i32 %less, 0
  br i1 %more, label %body, label %end
end:
  %result = phi i32 [ 1, %entry ], [ 2, %second ], [ %next, %body ]
  ret i32 %result
}

; absent private
; has caller: @private.body
define internal i32 @private(i32 %n) {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %second
second:
  %large = icmp sgt i32 %n, 9
  br i1 %large, label %end, label %body
body:
  %next = phi i32 [ %n, %second ], [ %less, %body ]
  %less = call i32 @work(i32 %next)
  %more = icmp ne i32 %less, 0
  br i1 %more, label %body, label %end
end:
  %result = phi i32 [ 1, %entry ], [ 2, %second ], [ %next, %body ]
  ret i32 %result
}

; absent replaceable.body
; remark: replaceable is not inlined: the linker or the loader may replace it
define weak i32 @replaceable(i32 %n) {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %second
second:
  %large = icmp sgt i32 %n, 9
  br i1 %large, label %end, label %body
body:
  %next = phi i32 [ %n, %second ], [ %less, %body ]
  %less = call i32 @work(i32 %next)
  %more = icmp ne i32 %less, 0
  br i1 %more, label %body, label %end
end:
  %result = phi i32 [ 1, %entry ], [ 2, %second ], [ %next, %body ]
  ret i32 %result
}

; absent refusing.body
define i32 @refusing(i32 %n) noinline {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %second
second:
  %large = icmp sgt i32 %n, 9
  br i1 %large, label %end, label %body
body:
  %next = phi i32 [ %n, %second ], [ %less, %body ]
  %less = call i32 @work(i32 %next)
  %more = icmp ne i32 %less, 0
  br i1 %more, label %body, label %end
end:
  %result = phi i32 [ 1, %entry ], [ 2, %second ], [ %next, %body ]
  ret i32 %result
}

; absent featured.body
define i32 @featured(i32 %n) "target-features"="+avx2" {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %end, label %second
second:
  %large = icmp sgt i32 %n, 9
  br i1 %large, label %end, label %body
body:
  %next = phi i32 [ %n, %second ], [ %less, %body ]
  %less = call i32 @work(i32 %next)
  %more = icmp ne i32 %less, 0
  br i1 %more, label %body, label %end
end:
  %result = phi i32 [ 1, %entry ], [ 2, %second ], [ %next, %body ]
  ret i32 %result
}

define void @caller(i32 %n) {
  call i32 @exported(i32 %n)
  call i32 @private(i32 %n)
  call i32 @replaceable(i32 %n)
  call i32 @refusing(i32 %n)
  call i32 @featured(i32 %n)
  ret void
}

; A caller with wider registers would pass the vector in another way than the body takes it.
; absent wide.body
define void @wide(i1 %c, ptr %p) {
  %lanes = load <8 x i32>, ptr %p
  br i1 %c, label %end, label %body
body:
  call i32 @work(i32 0)
  store <8 x i32> %lanes, ptr %p
  br label %end
end:
  ret void
}

define void @wide_caller(i1 %c, ptr %p) "target-features"="+avx2" {
  call void @wide(i1 %c, ptr %p)
  ret void
}
