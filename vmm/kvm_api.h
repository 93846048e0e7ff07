// <linux/kvm.h>, made safe for C++. Include this instead.
#pragma once

#include <linux/stddef.h>

// Some releases of the kernel's headers, Debian 12's among them, put an empty struct before each
// flexible array. In C++ that takes a byte, which moves the array and changes the ioctl's number.
#undef __DECLARE_FLEX_ARRAY
#define __DECLARE_FLEX_ARRAY(type, name) type name[0]  // NOLINT(bugprone-macro-parentheses)

#include <linux/kvm.h>

// From Linux 6.11.
#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {  // NOLINT(readability-identifier-naming)
  __u64 gpa;
  __u64 size;
  __u64 flags;
  __u64 padding[5];
};
#define KVM_CAP_PRE_FAULT_MEMORY 236
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif

// From Linux 6.12.
#ifndef KVM_X86_QUIRK_SLOT_ZAP_ALL
#define KVM_X86_QUIRK_SLOT_ZAP_ALL (1 << 7)
#endif

static_assert(sizeof(kvm_msrs) == 8 && sizeof(kvm_xsave) == 4096);
