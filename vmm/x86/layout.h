// Where things are in the guest. Snapshots depend on RAM and the devices staying where they are.
#pragma once

#include <cstdint>
#include <vector>

#include "base/guest_memory.h"
#include "base/units.h"

namespace mayfly::vmm::x86 {

using base::GuestAddress;

// What a kernel finds at its entry.
inline constexpr GuestAddress kGdt{0x500};
inline constexpr GuestAddress kBootParameters{0x7000};
inline constexpr GuestAddress kStackTop{0x9000};
inline constexpr GuestAddress kPageTables{0x9000};
inline constexpr GuestAddress kCommandLine{0x2'0000};
inline constexpr GuestAddress kConventionalRamEnd{0x9'fc00};
inline constexpr GuestAddress kGenerationId{0xd'fff0};
inline constexpr std::size_t kGenerationIdSize = 16;
inline constexpr GuestAddress kAcpiTables{0xe'0000};
inline constexpr GuestAddress kExtendedRam{base::kMiB};

// The hole below 4 GiB.
inline constexpr GuestAddress kLowRamEnd{3 * base::kGiB};
inline constexpr GuestAddress kVirtioWindows{0xd000'0000};
inline constexpr GuestAddress kIoApic{0xfec0'0000};
inline constexpr GuestAddress kLocalApic{0xfee0'0000};
inline constexpr GuestAddress kKvmTaskState{0xfffb'd000};
inline constexpr GuestAddress kHighRam{4 * base::kGiB};

inline constexpr std::uint16_t kKeyboardCommandPort = 0x64;
inline constexpr std::uint16_t kSerialPort = 0x3f8;
inline constexpr std::uint16_t kSerialPortCount = 8;
inline constexpr std::uint16_t kSleepPort = 0x600;
inline constexpr std::uint16_t kResetPort = 0x601;

/// What the ACPI tables tell the guest to write to those last two.
inline constexpr std::uint8_t kSoftOffSleepType = 5;
inline constexpr std::uint8_t kResetValue = 1;

inline constexpr std::uint32_t kAcpiEventInterrupt = 3;
inline constexpr std::uint32_t kSerialInterrupt = 4;
inline constexpr std::uint32_t kFirstVirtioInterrupt = 5;
inline constexpr std::uint32_t kIoApicPins = 24;

inline constexpr std::uint32_t kVirtioWindowSize = base::kPageSize;
inline constexpr std::size_t kMaxVirtioDevices = kIoApicPins - kFirstVirtioInterrupt;

constexpr GuestAddress virtio_window(std::size_t device) {
  return kVirtioWindows + device * kVirtioWindowSize;
}

constexpr std::uint32_t virtio_interrupt(std::size_t device) {
  return kFirstVirtioInterrupt + device;
}

inline std::vector<base::GuestMemory::Region> ram_regions(std::uint64_t size) {
  if (size <= kLowRamEnd.value) {
    return {{.size = size}};
  }
  return {{.size = kLowRamEnd.value}, {.start = kHighRam, .size = size - kLowRamEnd.value}};
}

}  // namespace mayfly::vmm::x86
