# The routines that an instrumented program calls. They are data to hotcold, which copies them.
#
# Each keeps every register, and saves those that it uses in its red zone, so that one unwind row
# covers them all. Nothing read from the profile is ever used as an address. The symbols that this
# file does not define are given by runtime.rs, whose test assembles it to runtime.bin.
#
# The page behind the profile's words is the process's own. It holds:
    .set TRIED, 0               # a byte: the process has tried to map the profile
    .set GUARDED, 1             # a byte: it has mapped one that somebody may shorten
    .set UNBLOCKED, 2           # a byte: SIGBUS was taken out of a thread's mask
    .set LAST_SIGNAL, 4         # the signal whose action the program is about to set
    .set NEXT_HANDLER, 8        # another instrumented file's handler of SIGBUS, or SIG_DFL, or SIG_IGN

    .set SIGBUS_BIT, 0x40
    .set SIGSEGV_BIT, 0x400

    .macro save_for_syscalls
    mov %rsi, -32(%rsp)
    mov %rdi, -40(%rsp)
    mov %r8, -48(%rsp)
    mov %r9, -56(%rsp)
    mov %r10, -64(%rsp)
    mov %r11, -72(%rsp)
    .endm

# Leaves the process's own page in %rcx. A routine that begins so ends at .Lrestore, and keeps the flags.
    .macro enter
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    mov %rdx, -24(%rsp)
    lahf
    seto %al
    mov %eax, -128(%rsp)
    lea OWN_PAGE(%rip), %rcx
    .endm

# In a handler of SIGBUS, with the ucontext in %rdx: goes to `otherwise` unless the program believes the signal blocked.
    .macro unless_held_blocked otherwise
    lea OWN_PAGE(%rip), %rax
    cmpb $0, UNBLOCKED(%rax)
    je \otherwise
    mov 296(%rdx), %eax         # uc_sigmask
    and $SIGBUS_BIT | SIGSEGV_BIT, %eax
    cmp $SIGSEGV_BIT, %eax
    jne \otherwise
    .endm

    .text
    .long .Lcount - .Lstart, .Lrecord - .Lstart, .Lfirst_run - .Lstart, .Lwatch - .Lstart
    .long .Lrescue - .Lstart, .Lbefore_action - .Lstart, .Lafter_action - .Lstart, .Lafter_mask - .Lstart
    .long .Linit - .Lstart
.Lstart:

# count(word): adds one, and keeps the flags.
.Lcount:
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    mov 8(%rsp), %rax
    lea WORDS(%rip), %rcx
    lea (%rcx,%rax,8), %rcx
    mov (%rcx), %rax
    lea 1(%rax), %rax
    mov %rax, (%rcx)
    mov -8(%rsp), %rax
    mov -16(%rsp), %rcx
    ret $8

# record(word, target): keeps the commonest targets in this file, by the Misra-Gries method. A target
# that does not begin with a jump into new code gets bit 32, since a patch may have replaced that jump.
.Lrecord:
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    mov 8(%rsp), %rax
    lea WORDS(%rip), %rcx
    lea (%rcx,%rax,8), %rcx
    lea BASE(%rip), %rax
    neg %rax
    add 16(%rsp), %rax
    cmp $CODE_END, %rax
    jae 3f
    cmp $WATCHED_END, %rax
    jae 5f
    mov %rdx, -24(%rsp)
    mov %rsi, -32(%rsp)
    mov 16(%rsp), %rdx
    lea 4(%rdx), %rsi
    cmpl $0xfa1e0ff3, (%rdx)    # endbr64
    cmove %rsi, %rdx
    movslq 1(%rdx), %rsi
    lea 5(%rdx,%rsi), %rdx
    lea .Lstart(%rip), %rsi
    cmp %rsi, %rdx
    jb 6f
    cmp %rcx, %rdx              # The words lie behind the new code.
    jb 4f
6:  bts $32, %rax
4:  mov -24(%rsp), %rdx
    mov -32(%rsp), %rsi
5:
    .rept TARGET_SLOTS
    cmp %rax, (%rcx)
    je 2f
    add $16, %rcx
    .endr
    sub $16 * TARGET_SLOTS, %rcx
    .rept TARGET_SLOTS
    cmpq $0, 8(%rcx)
    jle 1f
    add $16, %rcx
    .endr
    .rept TARGET_SLOTS
    sub $16, %rcx
    decq 8(%rcx)
    .endr
    jmp 3f
1:  mov %rax, (%rcx)
2:  incq 8(%rcx)
3:  mov -8(%rsp), %rax
    mov -16(%rsp), %rcx
    ret $16

# watch(word): before mprotect(start, length, rights), adds one if that would make the file's code writable.
# It keeps the flags.
.Lwatch:
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    lahf
    seto %al
    mov %eax, -24(%rsp)
    test $2, %dl                # PROT_WRITE
    jz 1f
    lea BASE(%rip), %rax
    neg %rax
    add %rdi, %rax
    cmp $CODE_END, %rax
    jae 1f
    add %rsi, %rax
    cmp $CODE_START, %rax
    jbe 1f
    mov 8(%rsp), %rax
    lea WORDS(%rip), %rcx
    incq (%rcx,%rax,8)
1:  mov -24(%rsp), %eax
    add $0x7f, %al              # overflows if seto wrote 1
    sahf
    mov -8(%rsp), %rax
    mov -16(%rsp), %rcx
    ret $8

# first_run(word): maps the profile if this process has not tried yet, and stamps the next word.
.Lfirst_run:
    enter
    cmpb $0, TRIED(%rcx)
    jne 5f
    save_for_syscalls
    movb $1, TRIED(%rcx)
    mov $257, %eax              # openat(AT_FDCWD, path, flags, 0666)
    mov $-100, %rdi
    lea .Lend + 16(%rip), %rsi
    mov $OPEN_FLAGS, %edx
    mov $0666, %r10d
    syscall
    test %rax, %rax
    js 4f
    mov %rax, %r8
    mov %rax, %rdi
    test $0x40, %dl             # With O_CREAT, a file without a header is filled in. Racing processes write
    jz 8f                       # the same bytes, the header last, and none of them writes a word.
    mov $17, %eax               # pread
    lea -88(%rsp), %rsi
    movq $0, (%rsi)
    mov $8, %edx
    xor %r10d, %r10d
    syscall
    cmpq $0, (%rsi)
    jne 8f
    mov $285, %eax              # fallocate, so that a disk that fills up later cannot fail the program
    xor %esi, %esi
    xor %edx, %edx
    mov $LAST_BYTES, %r10d
    add $16, %r10d
    syscall
    cmp $-95, %rax              # EOPNOTSUPP
    je 9f
    test %rax, %rax
    jnz 6f
9:  mov $18, %eax               # pwrite: what follows the words
    mov $DESCRIPTION_BYTES, %r9d
    lea CARRIED(%rip), %rsi
    add %r9, %rsi
    mov $TRAILER_BYTES, %edx
    syscall
    cmp %rdx, %rax
    jne 6f
    mov $18, %eax               # pwrite: the probes
    mov $64, %r10d
    lea -64(%r9), %rdx
    sub %rdx, %rsi
    syscall
    cmp %rdx, %rax
    jne 6f
    mov $18, %eax               # pwrite: the header
    sub %r10, %rsi
    mov %r10, %rdx
    xor %r10d, %r10d
    syscall
8:  mov $17, %eax               # pread: the file must reach its last page
    lea -88(%rsp), %rsi
    mov $16, %edx
    mov $LAST_BYTES, %r10d
    syscall
    cmp $16, %rax
    jne 6f
    mov $17, %eax               # pread: and have the checksums of this build's profile
    mov $48, %r10d
    syscall
    mov .Lend(%rip), %rax
    mov .Lend + 8(%rip), %rcx
    xor (%rsi), %rax
    xor 8(%rsi), %rcx
    or %rcx, %rax
    jne 6f
    mov $9, %eax                # mmap(words, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset)
    lea WORDS(%rip), %rdi
    mov $WORDS_BYTES, %esi
    mov $3, %edx
    mov $0x11, %r10d
    mov $WORDS_OFFSET, %r9d
    syscall
    cmp %rdi, %rax
    je .Lguard
    mov $9, %eax                # A failed mmap may have taken the old mapping away.
    mov $0x32, %r10d            # MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS
    syscall
    jmp 6f
.Lguard:
    cmpq $0, 8 * PRIVATE_WORD(%rdi)
    jne 6f
    lea OWN_PAGE(%rip), %rcx
    movb $1, GUARDED(%rcx)
.Linstall:
    mov $13, %eax               # rt_sigaction(SIGBUS, NULL, old, 8)
    mov $7, %edi
    xor %esi, %esi
    lea -120(%rsp), %rdx
    mov $8, %r10d
    syscall
    test %rax, %rax
    jnz 6f
    mov (%rdx), %r9
    cmp $1, %r9                 # SIG_DFL or SIG_IGN
    jbe 1f
    lea .Lshortened(%rip), %rax
    cmp %rax, %r9               # The program has put ours back, perhaps without its flags.
    je 2f
    lea .Lreturn - .Lshortened(%r9), %rax
    cmp %rax, 16(%rdx)          # A handler is the program's own, and stays, unless it has a restorer like ours.
    jne 6f
    test %r8, %r8               # After the first time, that one already hands on to ours.
    js 6f
1:  lea OWN_PAGE(%rip), %rcx
    mov %r9, NEXT_HANDLER(%rcx)
2:  mov %rdx, %rsi
    lea .Lshortened(%rip), %rax
    mov %rax, (%rsi)
    movq $0x1c000004, 8(%rsi)   # SA_RESTART | SA_ONSTACK | SA_RESTORER | SA_SIGINFO
    lea .Lreturn(%rip), %rax
    mov %rax, 16(%rsi)
    movq $0, 24(%rsi)
    xor %edx, %edx
    mov $13, %eax               # rt_sigaction(SIGBUS, new, NULL, 8)
    syscall
6:  mov %r8, %rdi
    test %rdi, %rdi
    js 4f
    mov $3, %eax                # close
    syscall
.Lrestore:
4:  mov -32(%rsp), %rsi
    mov -40(%rsp), %rdi
    mov -48(%rsp), %r8
    mov -56(%rsp), %r9
    mov -64(%rsp), %r10
    mov -72(%rsp), %r11
5:  mov 8(%rsp), %rdx
    lea WORDS(%rip), %rcx
    cmpq $0, 8(%rcx,%rdx,8)
    jne 7f
    incq (%rcx)
    mov (%rcx), %rax
    mov %rax, 8(%rcx,%rdx,8)
7:  mov -128(%rsp), %eax
    add $0x7f, %al              # overflows if seto wrote 1
    sahf
    mov -8(%rsp), %rax
    mov -16(%rsp), %rcx
    mov -24(%rsp), %rdx
    ret $8

# The next three surround calls by which a program would make a shortened profile fatal. They make only the system
# call that the program has just made, for the same signal, so a sandbox allows it. `word` is an entry's.

# before_action(word): comes before sigaction(signal, ...) and the like.
.Lbefore_action:
    mov %rcx, -16(%rsp)
    lea OWN_PAGE(%rip), %rcx
    mov %edi, LAST_SIGNAL(%rcx)
    mov -16(%rsp), %rcx
    ret $8

# after_action(word): installs hotcold's handler again if the program has just left SIGBUS without one.
.Lafter_action:
    enter
    save_for_syscalls
    mov $-1, %r8                # no file to close
    cmpb $0, GUARDED(%rcx)
    je .Lrestore
    cmpl $7, LAST_SIGNAL(%rcx)
    je .Linstall
    jmp .Lrestore

# after_mask(word): follows sigprocmask and the like. Servers block all signals in their workers, and the kernel ends a
# thread that faults so. If SIGSEGV is blocked too, SIGBUS is let through, and the former stands for both in the mask.
.Lafter_mask:
    enter
    save_for_syscalls
    cmpb $0, GUARDED(%rcx)
    je .Lrestore
    mov %rcx, %r8
    mov $14, %eax               # rt_sigprocmask(SIG_UNBLOCK, NULL, old, 8)
    mov $1, %edi
    xor %esi, %esi
    lea -88(%rsp), %rdx
    movq $0, (%rdx)
    mov $8, %r10d
    syscall
    notl (%rdx)
    testl $SIGBUS_BIT | SIGSEGV_BIT, (%rdx)
    jnz .Lrestore
    movb $1, UNBLOCKED(%r8)
    movq $SIGBUS_BIT, (%rdx)
    mov %rdx, %rsi
    xor %edx, %edx
    mov $14, %eax               # rt_sigprocmask(SIG_UNBLOCK, SIGBUS, NULL, 8)
    syscall
    jmp .Lrestore

# rescue(word): comes first in a function that may be the program's own handler of SIGBUS. If the kernel has called
# that for a counter, hotcold's handler takes over, and the program's never runs. A handler gets the signal's number,
# and in %rsi and %rdx the siginfo and the ucontext, which follows its return address. Only the latter is always filled in.
.Lrescue:
    cmp $7, %edi
    je 1f
    ret $8
1:  mov %rax, -8(%rsp)
    lea 16 + 128 + 8(%rsp), %rax  # past this call, the red zone and that return address
    cmp %rax, %rdx
    jne 2f
    add $304, %rax
    cmp %rax, %rsi
    jne 2f
    cmpq $14, 200(%rdx)         # REG_TRAPNO is a page fault's.
    jne 3f
    testb $1, 176 + 2(%rdx)     # REG_EFL has the resume flag: this signal is that fault's, and was not sent later.
    jz 3f
    lea WORDS(%rip), %rax
    neg %rax
    add 216(%rdx), %rax         # REG_CR2
    cmp $WORDS_BYTES, %rax
    jae 3f
    lea -8(%rdx), %rsp
    jmp .Ldetach
3:  unless_held_blocked 2f
    lea -8(%rdx), %rsp
    jmp .Ldefer
2:  mov -8(%rsp), %rax
    ret $8

# Handles SIGBUS, which a counter raises once the profile has been shortened: counting goes on in memory of
# the process's own. Any other SIGBUS goes to the next instrumented file, and in the end to the default action.
.Lshortened:
    endbr64
    xor %r8d, %r8d
.Lhanded_on:
    lea WORDS(%rip), %rcx
    mov 16(%rsi), %rax          # si_addr
    sub %rcx, %rax
    cmp $WORDS_BYTES, %rax
    jae 1f
    cmpl $0, 8(%rsi)            # si_code, which is positive for a fault
    jle 1f
.Ldetach:
    mov $9, %eax                # mmap(words, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS)
    lea WORDS(%rip), %rdi
    mov $WORDS_BYTES, %esi
    mov $3, %edx
    mov $0x32, %r10d
    xor %r9d, %r9d
    syscall
    cmp %rdi, %rax
    jne 2f
    ret
1:  unless_held_blocked 3f
.Ldefer:
    orb $SIGBUS_BIT, 296(%rdx)  # The thread blocks it after all, and it is sent again as it was.
    cmpl $-6, 8(%rsi)           # SI_TKILL
    je 4f
    mov $39, %eax               # kill(getpid(), SIGBUS)
    mov $62, %edx
    jmp 5f
3:  lea OWN_PAGE(%rip), %rcx
    mov NEXT_HANDLER(%rcx), %rax
    cmp $1, %rax
    jb 2f
    ja 6f
    cmpl $0, 8(%rsi)            # The program ignores it, which does not hold for a fault.
    jg 2f
    ret
6:
    add $.Lhanded_on - .Lshortened, %rax
    inc %r8b                    # A library that is loaded anew can close the chain into a circle.
    jz 2f
    notrack jmp *%rax
2:  lea -32(%rsp), %rsi
    xor %edx, %edx
    .irp at, 0, 8, 16, 24
    mov %rdx, \at(%rsi)
    .endr
    mov $13, %eax               # rt_sigaction(SIGBUS, default, NULL, 8)
    mov $7, %edi
    mov $8, %r10d
    syscall
4:  mov $186, %eax              # tkill(gettid(), SIGBUS), which arrives where the first one did
    mov $200, %edx
5:  syscall
    mov %eax, %edi
    mov $7, %esi
    mov %edx, %eax
    syscall
    ret
.Lreturn:
    mov $15, %eax               # rt_sigreturn
    syscall

# Stands in for DT_INIT, so that a library maps the profile before its program enters a sandbox.
.Linit:
    endbr64
    .byte 0x68                  # push, of a reserved word's number
    .long 1
    call .Lfirst_run
    .byte 0xe9
    .long INIT

# Followed by the profile's checksums and its path.
.Lend:
