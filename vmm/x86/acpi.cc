// Section numbers are those of ACPI 6.3.
#include "vmm/x86/acpi.h"

#include <numeric>
#include <string_view>

#include <fmt/core.h>

#include "base/bytes.h"
#include "vmm/x86/layout.h"

namespace mayfly::vmm::x86 {
namespace {

using Bytes = std::string;

constexpr std::string_view kOemId = "MAYFLY";
constexpr std::size_t kHeaderSize = 36;
constexpr std::size_t kRootPointerSize = 36;
constexpr std::size_t kTableAlignment = 16;

Bytes little_endian(std::uint64_t value, std::size_t size) {
  return Bytes(base::as_text(base::bytes_of(value).first(size)));
}

Bytes u8(std::uint64_t value) { return little_endian(value, 1); }
Bytes u16(std::uint64_t value) { return little_endian(value, 2); }
Bytes u32(std::uint64_t value) { return little_endian(value, 4); }
Bytes u64(std::uint64_t value) { return little_endian(value, 8); }

/// The byte that makes these add up to zero.
char checksum(std::string_view bytes) {
  return static_cast<char>(-std::accumulate(bytes.begin(), bytes.end(), 0));
}

/// 5.2.6
Bytes table(std::string_view signature, std::uint8_t revision, const Bytes& body) {
  constexpr std::size_t kChecksumOffset = 9;
  Bytes bytes = Bytes(signature) + u32(kHeaderSize + body.size()) + u8(revision) + u8(0) +
                Bytes(kOemId) + "MICROVM " + u32(1) + "MFLY" + u32(1) + body;
  bytes[kChecksumOffset] = checksum(bytes);
  return bytes;
}

// The little of AML (20.2) and of resource descriptors (6.4) that the DSDT needs.
namespace aml {

/// Prefixes a length that counts its own bytes.
Bytes sized(const Bytes& body) {
  if (body.size() + 1 < 0x40) {
    return u8(body.size() + 1) + body;
  }
  const std::size_t extra = body.size() + 2 < 0x1000 ? 1 : 2;
  const std::size_t size = body.size() + 1 + extra;
  return u8(extra << 6 | (size & 0xf)) + little_endian(size >> 4, extra) + body;
}

Bytes byte(std::uint8_t value) { return u8(0x0a) + u8(value); }
Bytes string(const Bytes& text) { return u8(0x0d) + text + u8(0); }
Bytes name(const Bytes& id, const Bytes& value) { return u8(0x08) + id + value; }
Bytes scope(const Bytes& id, const Bytes& body) { return u8(0x10) + sized(id + body); }
Bytes dword(std::uint32_t value) { return u8(0x0c) + u32(value); }
Bytes package(std::uint8_t count, const Bytes& items) {
  return u8(0x12) + sized(u8(count) + items);
}
Bytes notify(const Bytes& id, std::uint8_t value) { return u8(0x86) + id + byte(value); }

Bytes method(const Bytes& id, std::uint8_t arguments, const Bytes& body) {
  return u8(0x14) + sized(id + u8(arguments) + body);
}

Bytes ports(std::uint16_t first, std::uint8_t count) {
  return u8(0x47) + u8(1) + u16(first) + u16(first) + u8(1) + u8(count);
}

Bytes registers(GuestAddress start, std::uint32_t size) {
  constexpr std::uint8_t kWritable = 1;
  return u8(0x86) + u16(9) + u8(kWritable) + u32(start.value) + u32(size);
}

/// An irqfd makes a pulse, so the line is edge-triggered.
Bytes interrupt(std::uint32_t line) {
  constexpr std::uint8_t kConsumerOfRisingEdge = 0b11;
  return u8(0x89) + u16(6) + u8(kConsumerOfRisingEdge) + u8(1) + u32(line);
}

Bytes resources(const Bytes& descriptors) {
  const Bytes list = descriptors + u8(0x79) + u8(0);
  return name("_CRS", u8(0x11) + sized(byte(list.size()) + list));
}

Bytes device(const Bytes& id, const Bytes& hardware_id, std::uint8_t unit, const Bytes& body) {
  return u8(0x5b) + u8(0x82) +
         sized(id + name("_HID", string(hardware_id)) + name("_UID", byte(unit)) + body);
}

}  // namespace aml

/// Microsoft's Virtual Machine Generation ID, and the Generic Event Device (5.6.9) whose interrupt
/// announces a new one. ADDR is the low and the high half of the ID's address.
Bytes generation_id_devices() {
  constexpr std::uint8_t kChanged = 0x80;
  const Bytes address = aml::package(2, aml::dword(kGenerationId.value) + aml::dword(0));
  return aml::device("VGEN", "VMGENCTR", 0,
                     aml::name("_CID", aml::string("VM_Gen_Counter")) +
                         aml::name("_DDN", aml::string("VM_Gen_Counter")) +
                         aml::name("ADDR", address)) +
         aml::device("GED0", "ACPI0013", 0,
                     aml::resources(aml::interrupt(kAcpiEventInterrupt)) +
                         aml::method("_EVT", 1, aml::notify("VGEN", kChanged)));
}

Bytes dsdt(std::size_t virtio_devices) {
  Bytes devices = aml::device(
      "COM1", "PNP0501", 0,
      aml::resources(aml::ports(kSerialPort, kSerialPortCount) + aml::interrupt(kSerialInterrupt)));
  for (std::size_t i = 0; i < virtio_devices; ++i) {
    devices += aml::device(fmt::format("VR{:02}", i), "LNRO0005", i,
                           aml::resources(aml::registers(virtio_window(i), kVirtioWindowSize) +
                                          aml::interrupt(virtio_interrupt(i))));
  }
  return table("DSDT", 2,
               aml::scope("\\_SB_", devices + generation_id_devices()) +
                   aml::name("_S5_", aml::package(1, aml::byte(kSoftOffSleepType))));
}

/// 5.2.3.2: one byte in I/O space.
Bytes port_register(std::uint16_t port) { return u8(1) + u8(8) + u8(0) + u8(1) + u64(port); }

/// 5.2.9. Most of it describes fixed hardware that a reduced platform lacks, and stays zero.
Bytes fadt(GuestAddress dsdt_address) {
  constexpr std::uint16_t kNoVga = 1 << 2;
  constexpr std::uint16_t kNoCmosClock = 1 << 5;
  constexpr std::uint32_t kNoFixedButtons = 1 << 4 | 1 << 5;
  constexpr std::uint32_t kHasResetRegister = 1 << 10;
  constexpr std::uint32_t kHardwareReduced = 1 << 20;

  Bytes body(276 - kHeaderSize, '\0');
  const auto set = [&](std::size_t offset, const Bytes& field) {
    body.replace(offset - kHeaderSize, field.size(), field);
  };
  set(109, u16(kNoVga | kNoCmosClock));
  set(112, u32(kNoFixedButtons | kHasResetRegister | kHardwareReduced));
  set(116, port_register(kResetPort) + u8(kResetValue));
  set(131, u8(3));  // The minor version.
  set(140, u64(dsdt_address.value));
  set(244, port_register(kSleepPort) + port_register(kSleepPort));  // Control, then status.
  return table("FACP", 6, body);
}

/// 5.2.12
Bytes madt(std::uint32_t vcpus) {
  constexpr std::uint32_t kEnabled = 1;
  Bytes body = u32(kLocalApic.value) + u32(0);
  for (std::uint32_t id = 0; id < vcpus; ++id) {
    body += u8(0) + u8(8) + u8(id) + u8(id) + u32(kEnabled);
  }
  body += u8(1) + u8(12) + u8(0) + u8(0) + u32(kIoApic.value) + u32(0);
  return table("APIC", 5, body);
}

/// 5.2.5.3. The first checksum covers only the fields of ACPI 1.0.
Bytes root_pointer(GuestAddress xsdt_address) {
  Bytes bytes = "RSD PTR " + u8(0) + Bytes(kOemId) + u8(2) + u32(0);
  bytes[8] = checksum(bytes);
  bytes += u32(kRootPointerSize) + u64(xsdt_address.value);
  return bytes + checksum(bytes) + Bytes(3, '\0');
}

}  // namespace

std::string build_acpi_tables(std::uint32_t vcpus, std::size_t virtio_devices) {
  Bytes image(kRootPointerSize, '\0');
  const auto append = [&](const Bytes& bytes) {
    image.resize((image.size() + kTableAlignment - 1) / kTableAlignment * kTableAlignment);
    const GuestAddress address = kAcpiTables + image.size();
    image += bytes;
    return address;
  };
  const GuestAddress fadt_address = append(fadt(append(dsdt(virtio_devices))));
  const GuestAddress madt_address = append(madt(vcpus));
  const GuestAddress xsdt_address =
      append(table("XSDT", 1, u64(fadt_address.value) + u64(madt_address.value)));
  return image.replace(0, kRootPointerSize, root_pointer(xsdt_address));
}

}  // namespace mayfly::vmm::x86
