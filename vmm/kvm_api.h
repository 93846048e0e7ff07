// <linux/kvm.h>, made safe for C++. Include this instead.
#pragma once

#include <linux/stddef.h>

// Some releases of the kernel's headers, Debian 12's among them, put an empty struct before each
// flexible array. In C++ that takes a byte, which moves the array and changes the ioctl's number.
#undef __DECLARE_FLEX_ARRAY
#define __DECLARE_FLEX_ARRAY(type, name) type name[0]  // NOLINT(bugprone-macro-parentheses)

#include <linux/kvm.h>

static_assert(sizeof(kvm_msrs) == 8 && sizeof(kvm_xsave) == 4096);
