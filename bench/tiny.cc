// The part on a tiny guest's restore, which any KVM can run.

#include <array>

#include "base/bytes.h"
#include "base/file.h"
#include "bench/bare.h"
#include "bench/control_vmm.h"
#include "bench/parts.h"
#include "bench/rounds.h"
#include "snapshot/memory.h"
#include "vmm/saved_state.h"

namespace mayfly::bench {
namespace {

constexpr std::string_view kMark = "\x06";
constexpr std::uint64_t kTinyMemory = 256 * base::kMiB;
constexpr const char* kLarge = ", 10x RAM";

/// Gives the bare program the very VM that ours restores.
void flatten(const std::string& snapshot, const std::string& flat) {
  constexpr std::size_t kUsedMemory = 2 * base::kMiB;
  const vmm::SavedState saved = vmm::read_saved_state(base::open_file(snapshot + kStateEnding));
  const vmm::x86::VcpuState& vcpu = saved.kvm.vcpus.at(0);
  BareState state{.memory_bytes = saved.memory_bytes,
                  .mp_state = vcpu.mp_state,
                  .registers = vcpu.registers,
                  .special_registers = vcpu.special_registers,
                  .xsave = vcpu.xsave,
                  .xcrs = vcpu.xcrs,
                  .local_apic = vcpu.local_apic,
                  .events = vcpu.events,
                  .interrupt_chips = saved.kvm.interrupt_chips,
                  .clock = {.clock = saved.kvm.clock_nanoseconds}};
  for (const kvm_cpuid_entry2& leaf : vcpu.cpuid) {
    state.cpuid.entries.at(state.cpuid.count++) = leaf;
  }
  for (const kvm_msr_entry& msr : vcpu.msrs) {
    if (msr.data != 0) {
      state.msrs.entries.at(state.msrs.count++) = msr;
    }
  }
  base::replace_file(flat + kStateEnding, base::as_text(base::bytes_of(state)));

  const std::array layers = {base::open_file(snapshot + kMemoryEnding)};
  base::Mapping ram = base::Mapping::anonymous(saved.memory_bytes);
  snapshot::load_memory_layers(ram, layers,
                               std::array{snapshot::read_layer_index(layers[0], snapshot)});
  base::replace_file(flat + kMemoryEnding, base::as_text(ram.bytes().first(kUsedMemory)));
  std::filesystem::resize_file(flat + kMemoryEnding, saved.memory_bytes);
}

void save_tiny(const Guest& guest, const Berth& berth, const std::string& name) {
  ControlVmm ours(boot_request(guest, ""), false);
  ours.await_done();
  ours.console().read_through(kMark);
  ours.ask(control::Pause());
  ours.ask(save_request(guest, "ours-" + name, false));
  flatten("ours-" + name, "bare-" + name);

  ApiVmm peer(berth, guest, true);
  peer.console().read_through(kMark);
  peer.set_state("Paused");
  peer.save("peer-" + name, "Diff");
}

Sample restore_ours(const Guest& guest, const std::string& snapshot, bool jailed) {
  Laps laps;
  ControlVmm vm(restore_request(guest, snapshot), jailed);
  vm.console().read_through(kMark);
  laps.lap("process start and guest");
  split_phase(laps.sample, "process start and guest", phases_of(vm.await_done()));
  laps.sample.counts = counts_of(vm.id());
  return laps.sample;
}

Sample restore_peer(const Berth& berth, const std::string& snapshot) {
  Laps laps;
  ApiVmm vm(berth, snapshot, false, laps);
  // A refusal comes in place of the output.
  if (!await_readable(vm.console().fd(), vm.replies())) {
    vm.await_reply();
  }
  vm.console().read_through(kMark);
  laps.lap("load and guest");
  laps.sample.counts = counts_of(vm.id());
  return laps.sample;
}

Sample restore_bare(const std::string& snapshot) {
  const auto began = Clock::now();
  base::Pipe console = base::make_pipe();
  const base::Process bare({.argv = {agent::install_folder() / "bin/mayfly-bench-bare",
                                     snapshot + kStateEnding, snapshot + kMemoryEnding},
                            .env = std::vector<std::string>(),
                            .descriptors = {-1, console.writer.get(), console.writer.get()}});
  console.writer = {};
  Wire(std::move(console.reader)).read_through(kMark);
  return {.value = milliseconds(Clock::now() - began), .counts = counts_of(bare.id())};
}

}  // namespace

void measure_tiny(const Options& options, Results& results) {
  const Berth berth(options.peer, false);
  Berth jail(options.peer, false);
  std::vector<Contender> contenders;
  for (const std::uint64_t memory : {kTinyMemory, 10 * kTinyMemory}) {
    const Guest guest{.memory_bytes = memory, .kernel = agent::share_folder() / "bench/tiny-guest"};
    const std::string name = fmt::format("tiny-{}", memory / base::kMiB);
    const std::string size = memory == kTinyMemory ? "" : kLarge;
    save_tiny(guest, berth, name);
    contenders.insert(
        contenders.end(),
        {{"mayfly" + size, [=] { return restore_ours(guest, "ours-" + name, false); }},
         {"Firecracker" + size, [&, name] { return restore_peer(berth, "peer-" + name); }},
         {"bare" + size, [=] { return restore_bare("bare-" + name); }}});
    if (size.empty()) {
      contenders.push_back(
          {"mayfly, jailed", [=] { return restore_ours(guest, "ours-" + name, true); }});
    }
    if (size.empty() && !options.jailer.empty()) {
      jail.jail(options.jailer, "peer-" + name);
      contenders.push_back(
          {"Firecracker, jailed", [&, name] { return restore_peer(jail, "peer-" + name); }});
    }
  }
  // The kernel frees some of a VM after its process has gone.
  const auto settle = [] { pause_until(Clock::now() + std::chrono::milliseconds(20)); };
  interleave(contenders, 5 * options.runs, settle, results);

  const std::string large = kLarge;
  results.compare("mayfly", "Firecracker", at_most(0.5));
  results.compare("mayfly, jailed", "Firecracker, jailed", at_most(0.5));
  results.compare("mayfly", "bare", at_most(2));
  const double bare_growth = results.find("bare" + large)->p50() / results.find("bare")->p50();
  results.compare("mayfly" + large, "mayfly", bare_growth < 2 ? under(2) : at_most(bare_growth));
  results.compare("bare" + large, "bare");
  results.compare("Firecracker" + large, "Firecracker");
}

}  // namespace mayfly::bench
