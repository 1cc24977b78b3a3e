; Exception handling.
; passes: hotcold-split<force;eh=off>
; absent handlers.cold.1
; absent chain.cold.1
; passes: hotcold-split<force>

@Red = external constant ptr
@Blue = external constant ptr
declare void @work(i32)
declare i32 @__gxx_personality_v0(...)
declare i32 @__gxx_personality_sj0(...)
declare i32 @__CxxFrameHandler3(...)

; The pad and the type ids stay; the inner pad moves, and translates its selector.
; has handlers: landingpad
; has handlers: @llvm.eh.typeid.for.p0(ptr @Red)
; has handlers: @llvm.eh.typeid.for.p0(ptr @Blue)
; has handlers: noinline
; lacks handlers: @work(i32 1)
; has handlers.cold.1: invoke void @work(i32 1)
; has handlers.cold.1: select
; lacks handlers.cold.1: @llvm.eh.typeid.for.p0(ptr @Red)
define void @handlers() personality ptr @__gxx_personality_v0 {
  invoke void @work(i32 0) to label %end unwind label %outer
outer:
  %first = landingpad { ptr, i32 } catch ptr @Red catch ptr @Blue
  %selector = extractvalue { ptr, i32 } %first, 1
  %red = call i32 @llvm.eh.typeid.for.p0(ptr @Red)
  %is_red = icmp eq i32 %selector, %red
  br i1 %is_red, label %handler, label %dispatch
handler:
  invoke void @work(i32 1) to label %end unwind label %inner
inner:
  %second = landingpad { ptr, i32 } catch ptr @Blue
  br label %dispatch
dispatch:
  %either = phi { ptr, i32 } [ %first, %outer ], [ %second, %inner ]
  %again = extractvalue { ptr, i32 } %either, 1
  %blue = call i32 @llvm.eh.typeid.for.p0(ptr @Blue)
  %is_blue = icmp eq i32 %again, %blue
  br i1 %is_blue, label %end, label %onward
onward:
  resume { ptr, i32 } %either
end:
  ret void
}

; Pads that join one chain of cleanups share one call. Code generation would delete a `resume` there.
; remark: a landing pad of chain is merged
; lacks chain: @work(i32 11)
; has chain.cold.1: @work(i32 11)
; has chain.cold.1: @work(i32 12)
; has chain.cold.1: @_Unwind_Resume
; absent chain.cold.2
define void @chain() personality ptr @__gxx_personality_v0 {
  invoke void @work(i32 0) to label %second unwind label %early
second:
  invoke void @work(i32 1) to label %third unwind label %twin
third:
  invoke void @work(i32 2) to label %end unwind label %late
early:
  %a = landingpad { ptr, i32 } cleanup
  br label %join
twin:
  %b = landingpad { ptr, i32 } cleanup
  br label %join
late:
  %c = landingpad { ptr, i32 } cleanup
  call void @work(i32 12)
  br label %join
join:
  %any = phi { ptr, i32 } [ %a, %early ], [ %b, %twin ], [ %c, %late ]
  call void @work(i32 11)
  call void @work(i32 10)
  resume { ptr, i32 } %any
end:
  ret void
}

; absent other_unwinder.cold.1
define void @other_unwinder() personality ptr @__gxx_personality_sj0 {
  invoke void @work(i32 0) to label %end unwind label %pad
pad:
  %exception = landingpad { ptr, i32 } cleanup
  call void @work(i32 1)
  call void @work(i32 2)
  resume { ptr, i32 } %exception
end:
  ret void
}

; remark: funclet is left alone: it uses Windows funclets
define void @funclet() personality ptr @__CxxFrameHandler3 {
  invoke void @work(i32 0) to label %end unwind label %pad
pad:
  %token = cleanuppad within none []
  call void @work(i32 1) [ "funclet"(token %token) ]
  cleanupret from %token unwind to caller
end:
  ret void
}
