// The part on how long a fork stops its parent. Each sample has a parent of its own, just restored.

#include <unistd.h>

#include "agent/templates/recipes.h"
#include "base/scope_exit.h"
#include "bench/control_vmm.h"
#include "bench/guest.h"
#include "bench/parts.h"
#include "bench/rounds.h"

namespace mayfly::bench {
namespace {

constexpr std::uint64_t kParentMemory = 512 * base::kMiB;

/// To memory, and not zeros, which a VMM may leave out.
constexpr const char* kWrite =
    "yes | dd of=/dev/shm/written bs=1M count=64 iflag=fullblock status=none";

constexpr const char* kOurParent = "ours-parent";
constexpr const char* kPeerParent = "peer-parent";
const std::string kChild = "child";

void remove_child() {
  for (const char* ending : {kStateEnding, kMemoryEnding, kDiskEnding}) {
    ::unlink((kChild + ending).c_str());
  }
}

template <typename Vmm>
void write_and_settle(Vmm& vm) {
  Talk(vm, true, exec_messages(kWrite)).finish();
  ::sync();
  await_quiet();
}

void save_parents(const Guest& our_guest, const Berth& berth, const Guest& peer_guest) {
  show_progress("booting the parents");
  ControlVmm ours(boot_request(our_guest, kOurParent), true);
  ours.await_done();
  await_boot(ours);
  ours.ask(control::Pause());
  ours.ask(save_request(our_guest, kOurParent, false));

  ApiVmm peer(berth, peer_guest, true);
  await_boot(peer);
  peer.set_state("Paused");
  peer.save(kPeerParent, "Diff");
}

/// The steps of agent::Vm. `durable` goes on from the pause, until the files are synced.
Sample fork_ours(const Guest& guest, Sample& durable) {
  const base::ScopeExit tidy(remove_child);
  ControlVmm vm(restore_request(guest, kOurParent, kChild + kDiskEnding), true);
  vm.await_done();
  write_and_settle(vm);
  const control::Request save = save_request(guest, kChild, true);

  Laps laps;
  vm.ask(control::Pause());
  laps.lap("pause");
  const control::Done saved = vm.ask(save);
  laps.lap("save");
  control::Restack restack;
  restack.disk_layers.resize(1);
  for (const std::string& layer : {std::string(kOurParent), kChild}) {
    restack.memory_layers.push_back(base::open_file(layer + kMemoryEnding));
    restack.disk_layers[0].push_back(base::open_file(layer + kDiskEnding));
  }
  vm.ask(std::move(restack));
  laps.lap("restack");
  vm.ask(control::Resume());
  laps.lap("resume");
  Sample pause = laps.sample;
  for (const std::string& file :
       {kChild + kStateEnding, kChild + kMemoryEnding, kChild + kDiskEnding, std::string(".")}) {
    base::check(::fsync(base::open_file(file).get()), "cannot sync {}", file);
  }
  laps.lap("sync");
  durable = laps.sample;
  split_phase(pause, "save", phases_of(saved));
  return pause;
}

/// It syncs before it answers, so its snapshot is durable when its pause ends.
Sample fork_peer(const Berth& berth, const char* type) {
  const base::ScopeExit tidy(remove_child);
  Laps restoring;
  ApiVmm vm(berth, kPeerParent, type == std::string_view("Diff"), restoring);
  vm.await_reply();
  write_and_settle(vm);

  Laps laps;
  vm.set_state("Paused");
  laps.lap("pause");
  vm.save(kChild, type);
  laps.lap("save");
  vm.set_state("Resumed");
  laps.lap("resume");
  return laps.sample;
}

}  // namespace

void measure_fork(const Options& options, Results& results) {
  Guest peer_guest = linux_guest(definition_of(options.template_name));
  peer_guest.memory_bytes = kParentMemory;
  Guest our_guest = peer_guest;
  our_guest.image = output_of(agent::image_recipe(options.template_name)) / "image";
  const Berth berth(options.peer, true);
  save_parents(our_guest, berth, peer_guest);

  std::vector<Sample> durable;
  interleave(
      {{"mayfly", [&] { return fork_ours(our_guest, durable.emplace_back()); }},
       {"Firecracker, diff", [&] { return fork_peer(berth, "Diff"); }},
       {"Firecracker, full", [&] { return fork_peer(berth, "Full"); }}},
      options.fewer_runs(5), [] {}, results);
  // The first was the warm-up's.
  for (const Sample& sample : std::span(durable).subspan(1)) {
    results.add("mayfly, until durable", sample);
  }
  results.compare("mayfly", "Firecracker, full", at_most(0.25));
  results.compare("mayfly", "Firecracker, diff", at_most(1));
  results.compare("mayfly, until durable", "Firecracker, diff");
}

}  // namespace mayfly::bench
