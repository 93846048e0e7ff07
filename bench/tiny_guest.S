// A guest for any KVM and any VMM. It writes a byte when it is ready to be saved, and another as
// soon as kvmclock says that it has been stopped, which is the first thing it does after a restore.

#define KVM_SYSTEM_TIME 0x4b564d01
#define CLOCK_FLAGS 29
#define WAS_STOPPED 2
#define SERIAL 0x3f8
// No VMM's own messages hold this byte.
#define MARK 6

        .text
        .globl _start
_start:
        mov $KVM_SYSTEM_TIME, %ecx
        mov $clock + 1, %eax
        xor %edx, %edx
        wrmsr
        mov $SERIAL, %edx
        mov $MARK, %al
        out %al, %dx
1:      testb $WAS_STOPPED, clock + CLOCK_FLAGS
        jz 1b
        out %al, %dx
2:      hlt
        jmp 2b

        .balign 64
clock:  .skip 32

        .section .note.GNU-stack, "", @progbits
