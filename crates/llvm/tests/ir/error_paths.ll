; The error paths of C.
; passes: hotcold-split<force;error-paths=off>
; absent named.cold.1
; lacks report_error: !section_prefix
; passes: hotcold-split<force;merge=off>

@stderr = external global ptr
@complaint = private constant [15 x i8] c"cannot open %s\00"
@greeting = private constant [9 x i8] c"hello %s\00"
declare void @work(i32)
declare void @db_setErrorMessage()
declare void @clear_error()
declare void @say(ptr)
declare void @exit(i32) noreturn
declare i32 @fputs(ptr, ptr)
declare noalias ptr @malloc(i64)

; has named.cold.1: @work
define void @named(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @db_setErrorMessage()
  br label %end
end:
  ret void
}

; absent inquiry.cold.1
define void @inquiry(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @clear_error()
  br label %end
end:
  ret void
}

; has message.cold.1: @work
define void @message(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @say(ptr @complaint)
  br label %end
end:
  ret void
}

; absent no_message.cold.1
define void @no_message(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @say(ptr @greeting)
  br label %end
end:
  ret void
}

; has to_stderr.cold.1: @work
define void @to_stderr(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  %stream = load ptr, ptr @stderr
  call i32 @fputs(ptr @greeting, ptr %stream)
  br label %end
end:
  ret void
}

; has exits_badly.cold.1: @work
define void @exits_badly(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @exit(i32 1)
  unreachable
end:
  ret void
}

; absent exits_well.cold.1
define void @exits_well(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call void @work(i32 %n)
  call void @exit(i32 0)
  unreachable
end:
  ret void
}

; has no_memory.cold.1: @work
define void @no_memory(i1 %c, i32 %n) {
  %p = call ptr @malloc(i64 8)
  %null = icmp eq ptr %p, null
  br i1 %null, label %side, label %end
side:
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; A guess never makes a whole function cold.
; lacks always_reports: cold
define void @always_reports(i1 %c, i32 %n) {
  call void @db_setErrorMessage()
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  br label %end
end:
  ret void
}

; An error routine goes with the cold code although it is exported, and so do its helpers.
; has report_error: !section_prefix
; has describe: !section_prefix
define void @report_error() {
  call void @describe()
  ret void
}

define internal void @describe() {
  ret void
}

; lacks hot_error: !section_prefix
define void @hot_error() hot {
  ret void
}

; lacks fatal: !section_prefix
define i1 @fatal(i1 %c) {
  ret i1 %c
}

; lacks squared_error: !section_prefix
; absent fits.cold.1
define double @squared_error(double %x) {
  ret double %x
}

define void @fits(i1 %c, i32 %n) {
  br i1 %c, label %side, label %end
side:
  call void @work(i32 %n)
  call double @squared_error(double 1.0)
  br label %end
end:
  ret void
}
