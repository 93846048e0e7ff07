#include "vmm/saved_state.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"
#include "snapshot/state.h"
#include "vmm/config.h"

namespace mayfly::vmm {
namespace {

using base::Json;
using base::Value;

constexpr std::string_view kArchitecture = "x86_64";
constexpr std::size_t kMaxMsrs = 1024;

/// The one list of a vCPU's fields and their keys, for both directions.
void for_each_field(auto& vcpu, auto visit) {
  visit("cpuid", vcpu.cpuid);
  visit("mp_state", vcpu.mp_state);
  visit("registers", vcpu.registers);
  visit("special_registers", vcpu.special_registers);
  visit("xsave", vcpu.xsave);
  visit("xcrs", vcpu.xcrs);
  visit("debug_registers", vcpu.debug_registers);
  visit("local_apic", vcpu.local_apic);
  visit("msrs", vcpu.msrs);
  visit("events", vcpu.events);
}

Json binary(std::span<const std::byte> bytes) {
  const std::string_view text = base::as_text(bytes);
  return Json::binary({text.begin(), text.end()});
}

/// KVM's structs are mostly padding and unused room, so the zeros at the end are left off.
template <base::Plain T>
Json encode(const T& object) {
  const auto bytes = base::bytes_of(object);
  return binary(bytes.first(base::as_text(bytes).find_last_not_of('\0') + 1));
}

template <base::Plain T>
Json encode(const std::vector<T>& list) {
  return binary(std::as_bytes(std::span(list)));
}

template <base::Plain T>
void decode(const Value& value, T& object) {
  const auto bytes = base::bytes_in(value.binary());
  if (bytes.size() > sizeof(T)) {
    value.reject("is too long");
  }
  object = {};
  std::copy_n(bytes.data(), bytes.size(), base::writable_bytes_of(object).data());
}

template <base::Plain T>
void decode(const Value& value, std::vector<T>& list) {
  const auto bytes = base::bytes_in(value.binary());
  if (bytes.size() % sizeof(T) != 0) {
    value.reject("ends in the middle of an entry");
  }
  list.resize(bytes.size() / sizeof(T));
  std::copy_n(bytes.data(), bytes.size(), std::as_writable_bytes(std::span(list)).data());
}

x86::KvmState decode_kvm_state(const Value& document) {
  x86::KvmState state{.tsc_khz = document["tsc_khz"].integer<std::uint32_t>(1),
                      .tsc = document["tsc"].integer<std::uint64_t>(),
                      .clock_nanoseconds = document["clock_nanoseconds"].integer<std::uint64_t>()};
  decode(document["interrupt_chips"], state.interrupt_chips);
  const std::vector<Value> vcpus = document["vcpus"].items();
  if (vcpus.empty() || vcpus.size() > kMaxVcpus) {
    document["vcpus"].reject(fmt::format("must hold from 1 to {} vCPUs", kMaxVcpus));
  }
  for (const Value& saved : vcpus) {
    x86::VcpuState& vcpu = state.vcpus.emplace_back();
    for_each_field(vcpu, [&](std::string_view key, auto& field) { decode(saved[key], field); });
    if (vcpu.cpuid.size() > x86::kMaxCpuidEntries || vcpu.msrs.size() > kMaxMsrs) {
      saved.reject("has too many CPUID leaves or MSRs");
    }
  }
  return state;
}

SavedState decode_state(const Value& document) {
  if (document["architecture"].string() != kArchitecture) {
    document["architecture"].reject(fmt::format("must be {}", kArchitecture));
  }
  const auto generation_id = document.find("has_generation_id");
  return {.memory_bytes = document["memory_bytes"].integer(kMinMemory, kMaxMemory),
          .memory_layer = snapshot::LayerId{document["memory_layer"].integer<std::uint64_t>(1)},
          .kvm = decode_kvm_state(document),
          .devices = document["devices"],
          .note = std::string(document["note"].binary()),
          .has_generation_id = generation_id && generation_id->boolean()};
}

}  // namespace

void write_saved_state(const base::Fd& file, const SavedState& state) {
  Json vcpus = Json::array();
  for (const x86::VcpuState& vcpu : state.kvm.vcpus) {
    Json& saved = vcpus.emplace_back();
    for_each_field(vcpu, [&](const char* key, const auto& field) { saved[key] = encode(field); });
  }
  snapshot::write_state(file, base::to_cbor({
                                  {"architecture", kArchitecture},
                                  {"memory_bytes", state.memory_bytes},
                                  {"memory_layer", std::to_underlying(state.memory_layer)},
                                  {"vcpus", std::move(vcpus)},
                                  {"interrupt_chips", encode(state.kvm.interrupt_chips)},
                                  {"tsc_khz", state.kvm.tsc_khz},
                                  {"tsc", state.kvm.tsc},
                                  {"clock_nanoseconds", state.kvm.clock_nanoseconds},
                                  {"devices", state.devices.json()},
                                  {"note", binary(base::bytes_in(state.note))},
                                  {"has_generation_id", state.has_generation_id},
                                  {"cpu_features", state.cpu_features},
                              }));
}

SavedState read_saved_state(const base::Fd& file) {
  const std::string document = snapshot::read_state(file);
  try {
    return decode_state(Value::parse_cbor(document, "its document"));
  } catch (const base::Error& error) {
    base::fail(base::ErrorKind::kCorrupt, "the snapshot's state is not valid: {}", error.what());
  }
}

}  // namespace mayfly::vmm
