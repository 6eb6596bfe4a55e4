/* dlsym: asks cua_choose_dlsym where to go, then jumps there with the caller's arguments and return
 * address. C cannot promise that jump at every optimisation level. */

        .text
        .globl  dlsym
        .type   dlsym, %function
dlsym:
        .cfi_startproc
#if defined(__x86_64__)
        endbr64
        sub     $24, %rsp
        .cfi_adjust_cfa_offset 24
        mov     %rdi, (%rsp)
        mov     %rsi, 8(%rsp)
        call    cua_choose_dlsym
        mov     (%rsp), %rdi
        mov     8(%rsp), %rsi
        add     $24, %rsp
        .cfi_adjust_cfa_offset -24
        jmp     *%rax
#elif defined(__aarch64__)
        hint    #34 /* bti c */
        stp     x29, x30, [sp, #-32]!
        .cfi_def_cfa_offset 32
        .cfi_offset x29, -32
        .cfi_offset x30, -24
        mov     x29, sp
        stp     x0, x1, [sp, #16]
        bl      cua_choose_dlsym
        mov     x16, x0
        ldp     x0, x1, [sp, #16]
        ldp     x29, x30, [sp], #32
        .cfi_restore x29
        .cfi_restore x30
        .cfi_def_cfa_offset 0
        br      x16
#else
#error "cualloc runs on x86_64 and aarch64"
#endif
        .cfi_endproc
        .size   dlsym, . - dlsym

        .section .note.GNU-stack, "", %progbits
