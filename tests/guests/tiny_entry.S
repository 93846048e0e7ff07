// The parts of the tiny guest that C++ cannot say.

#define APIC_BASE 0x1b
#define APIC_EOI 0x80b
#define APIC_SPURIOUS 0x80f
#define HLT 0xf4

        .text
        .globl entry
entry:
        mov %rsi, %rdi
        call run

// Every interrupt only ends a hlt. A CPU holds interrupts back between `sti` and `hlt`, but QEMU's
// emulated one forgets that across a VM exit. The hlt would then wait for what has come already.
        .globl on_interrupt
on_interrupt:
        push %rax
        push %rcx
        push %rdx
        mov $APIC_EOI, %ecx
        xor %eax, %eax
        xor %edx, %edx
        wrmsr
        mov 24(%rsp), %rax
        cmpb $HLT, (%rax)
        jne 1f
        incq 24(%rsp)
1:      pop %rdx
        pop %rcx
        pop %rax
        iretq

// The other CPUs run a copy of this, in real mode. Each signs in under the id that CPUID gives it,
// and then answers every interrupt by counting. The counts are a Roll, at 0x3000.
        .code16
        .globl helper_start, helper_interrupt, helper_end
helper_start:
        mov $0xb, %eax
        xor %ecx, %ecx
        cpuid
        mov %edx, %esi
        imul $64, %si, %sp
        add $0x4040, %sp

        mov $APIC_BASE, %ecx
        rdmsr
        or $0xc00, %eax
        wrmsr
        mov $APIC_SPURIOUS, %ecx
        mov $0x1ff, %eax
        wrmsr

        lock btsl %esi, 0x3000
        sti
1:      hlt
        jmp 1b

helper_interrupt:
        mov $APIC_EOI, %ecx
        xor %eax, %eax
        xor %edx, %edx
        wrmsr
        lock incl 0x3004
        iret
helper_end:

        .section .note.GNU-stack, "", @progbits
