; why: data of every shape is laid out as the code generator would, and constants work in code
target triple = "x86_64-pc-linux-gnu"

%Mixed = type { i8, x86_fp80, i128, <3 x i16>, [2 x half], <{ i8, i32 }>, fp128, i24, <8 x i1>, <2 x i64>, float }
@mixed = global %Mixed { i8 -1, x86_fp80 0xK4000C90FDAA22168C235, i128 -123456789012345678901234567890,
  <3 x i16> <i16 1, i16 -2, i16 3>, [2 x half] [half 1.5, half -0.0], <{ i8, i32 }> <{ i8 7, i32 -9 }>,
  fp128 0xL00000000000000013FFF800000000000, i24 -2,
  <8 x i1> <i1 1, i1 0, i1 1, i1 1, i1 0, i1 0, i1 0, i1 1>, <2 x i64> splat (i64 5), float 0x7FF8123460000000 }
@minus_zero = global double -0.0
@0 = private constant [6 x i8] c"%02x \00"
@line = private constant [13 x i8] c"\0A%d %d %s %d\00"
@word = internal constant [6 x i8] c"hello\00"
@tail = alias i8, getelementptr (i8, ptr @word, i64 3)
@distance = constant i32 trunc (i64 sub (i64 ptrtoint (ptr @word to i64), i64 ptrtoint (ptr @distance to i64)) to i32)
@to_seven = constant i32 trunc (i64 sub (i64 ptrtoint (ptr dso_local_equivalent @"seven and a space" to i64), i64 ptrtoint (ptr @to_seven to i64)) to i32)
@field = global ptr getelementptr (%Mixed, ptr @mixed, i32 0, i32 5, i32 1)
@local = thread_local global [2 x i32] [i32 20, i32 22]

declare i32 @printf(ptr, ...)
declare i32 @puts(ptr)
declare ptr @llvm.load.relative.i32(ptr, i32)

define internal i32 @"seven and a space"() {
  ret i32 7
}

define internal void @dump(ptr %start, i64 %size) {
entry:
  br label %next
next:
  %at = phi i64 [ 0, %entry ], [ %after, %next ]
  %address = getelementptr i8, ptr %start, i64 %at
  %byte = load volatile i8, ptr %address
  %wide = zext i8 %byte to i32
  call i32 (ptr, ...) @printf(ptr @0, i32 %wide)
  %after = add i64 %at, 1
  %done = icmp eq i64 %after, %size
  br i1 %done, label %end, label %next
end:
  ret void
}

define i32 @main() {
  call void @dump(ptr @mixed, i64 ptrtoint (ptr getelementptr (%Mixed, ptr null, i32 1) to i64))
  call void @dump(ptr @minus_zero, i64 8)
  %field = load ptr, ptr @field
  %nine = load i32, ptr %field, align 1
  %function = call ptr @llvm.load.relative.i32(ptr @to_seven, i32 0)
  %seven = call i32 %function()
  %word = call ptr @llvm.load.relative.i32(ptr @distance, i32 0)
  %pair = alloca <2 x ptr>
  store volatile <2 x ptr> <ptr @tail, ptr getelementptr (i32, ptr @local, i64 1)>, ptr %pair
  %second = getelementptr ptr, ptr %pair, i64 1
  %local = load ptr, ptr %second
  %value = load i32, ptr %local
  call i32 (ptr, ...) @printf(ptr @line, i32 %nine, i32 %seven, ptr %word, i32 %value)
  %tail = load ptr, ptr %pair
  call i32 @puts(ptr %tail)
  ret i32 3
}
