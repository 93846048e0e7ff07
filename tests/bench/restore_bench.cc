// Times a restore of the tiny guest, from the start of mayfly-vmm to the guest's first output.
#include <cpuid.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::tests {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

std::string_view kind_of_host() {
  std::array<unsigned, 4> leaf{};
  auto& [eax, ebx, ecx, edx] = leaf;
  __cpuid(0x4000'0000, eax, ebx, ecx, edx);
  if (base::as_text(base::bytes_of(leaf)).ends_with("TCGTCGTCGTCG")) {
    return "the emulated host";
  }
  __cpuid(1, eax, ebx, ecx, edx);
  const bool vmx = (ecx & 1 << 5) != 0;
  __cpuid(0x8000'0001, eax, ebx, ecx, edx);
  const bool svm = (ecx & 1 << 2) != 0;
  return vmx || svm ? "hardware KVM" : "software KVM";
}

/// The VMM's own phases, then what lies outside them, then the whole.
std::vector<control::Phase> time_restore(const Snapshot& snapshot) {
  const control::Request request = snapshot.request();
  const auto began = Clock::now();
  VmmProcess vmm;
  control::send(vmm.socket(), request);
  await_readable(vmm.console().source());
  const auto total = std::chrono::round<microseconds>(Clock::now() - began);

  std::vector<control::Phase> phases = vmm.await_done().phases;
  vmm.console().next();
  microseconds rest = total;
  for (const control::Phase& phase : phases) {
    rest -= phase.duration;
  }
  phases.push_back({"process start and guest", rest});
  phases.push_back({"total", total});
  return phases;
}

void run(std::size_t runs, std::size_t memory_mib) {
  Snapshot snapshot{.image = file_with(std::string(base::kMiB, '\0'))};
  {
    control::Boot boot = tiny_guest("await-pause", 1, memory_mib * base::kMiB);
    boot.drives.push_back({.image = snapshot.image.duplicate(), .private_layer = file_with("")});
    VmmProcess vmm;
    vmm.ask(std::move(boot));
    vmm.console().next();
    vmm.save(snapshot, false);
  }
  std::vector<std::vector<control::Phase>> results(runs);
  std::ranges::generate(results, [&] { return time_restore(snapshot); });

  fmt::print("{} restores of a tiny guest with {} MiB and a drive, on {}\n\n{:<24}{:>10}{:>10}\n",
             runs, memory_mib, kind_of_host(), "phase", "p50 ms", "p99 ms");
  for (std::size_t phase = 0; phase < results.front().size(); ++phase) {
    std::ranges::sort(results, {}, [&](const auto& result) { return result[phase].duration; });
    const auto percentile = [&](std::size_t rank) {
      return double(results[(runs * rank + 99) / 100 - 1][phase].duration.count()) / 1000;
    };
    fmt::print("{:<24}{:>10.2f}{:>10.2f}\n", results.front()[phase].name, percentile(50),
               percentile(99));
  }
}

std::size_t parse_count(std::string_view text) {
  std::uint32_t count = 0;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count == 0) {
    base::fail(base::ErrorKind::kInvalid, "usage: restore-bench [RUNS [MEMORY_MIB]]");
  }
  return count;
}

}  // namespace
}  // namespace mayfly::tests

int main(int count, char** arguments) {
  using namespace mayfly::tests;
  try {
    run(count > 1 ? parse_count(arguments[1]) : 200, count > 2 ? parse_count(arguments[2]) : 512);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
