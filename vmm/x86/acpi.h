// The hardware-reduced ACPI tables through which a guest finds its CPUs and devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace mayfly::vmm::x86 {

/// The bytes that belong at kAcpiTables. The root pointer comes first.
std::string build_acpi_tables(std::uint32_t vcpus, std::size_t virtio_devices);

}  // namespace mayfly::vmm::x86
