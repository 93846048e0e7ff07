#include "vmm/machine.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "vmm/jail/seccomp.h"
#include "vmm/x86/acpi.h"
#include "vmm/x86/boot.h"
#include "vmm/x86/layout.h"
#include "vmm/x86/loader.h"
#include "vmm/x86/touch.h"

namespace mayfly::vmm {
namespace {

using base::ErrorKind;
using base::fail;

struct stat status_of_regular(const base::Fd& file, std::string_view what) {
  struct stat status{};
  base::check(::fstat(file.get(), &status), "cannot examine {}", what);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::kInvalid, "{} must be a regular file", what);
  }
  return status;
}

base::Mapping map_whole(const base::Fd& file, std::string_view what) {
  const std::size_t size = status_of_regular(file, what).st_size;
  if (size == 0) {
    fail(ErrorKind::kInvalid, "{} is an empty file", what);
  }
  return base::Mapping::shared(file, size, PROT_READ);
}

base::GuestAddress load_boot_files(base::GuestMemory& memory, const BootConfig& config) {
  const base::Mapping kernel = map_whole(config.kernel, "the kernel");
  const auto initrd = config.initrd ? map_whole(config.initrd, "the initrd") : base::Mapping();
  return x86::load_kernel(
      memory,
      {.kernel = kernel.bytes(), .initrd = initrd.bytes(), .command_line = config.command_line});
}

void place_new_generation_id(base::GuestMemory& memory) {
  std::array<std::byte, x86::kGenerationIdSize> id{};
  base::fill_random(id);
  x86::place(memory, x86::kGenerationId, id, "the generation ID");
}

}  // namespace

Machine::Machine(Host& host, std::uint64_t memory_bytes, bool track_writes, EndHandler on_end)
    : host_(host),
      on_end_(std::move(on_end)),
      report_end_(host.loop,
                  [this] {
                    pause();
                    on_end_(*ending());
                  }),
      ram_(memory_bytes, track_writes) {}

Machine::Machine(Host& host, BootConfig config, EndHandler on_end, Stopwatch& stopwatch)
    : Machine(host, config.memory_bytes, config.track_writes, std::move(on_end)) {
  if (config.vcpus < 1 || config.vcpus > kMaxVcpus) {
    fail(ErrorKind::kInvalid, "a VM has from 1 to {} vCPUs, not {}", kMaxVcpus, config.vcpus);
  }
  const base::GuestAddress entry = load_boot_files(ram_.memory(), config);
  stopwatch.lap("load_kernel");

  create_vm(config.vcpus);
  stopwatch.lap("create_vm");

  create_board(std::move(config.devices));
  const std::string acpi = x86::build_acpi_tables(config.vcpus, board_->virtio_count());
  x86::place(ram_.memory(), x86::kAcpiTables, base::bytes_in(acpi), "the ACPI tables");
  place_new_generation_id(ram_.memory());
  stopwatch.lap("create_devices");

  const x86::Cpuid offered = x86::offered_cpuid(host_.kvm);
  for (std::uint32_t index = 0; index < config.vcpus; ++index) {
    cpuids_.push_back(x86::cpuid_for_vcpu(offered, index, config.vcpus));
  }
  x86::prepare_boot(vm_->fd(), vcpu_fds_, cpuids_, ram_.memory(), entry);
  stopwatch.lap("load_cpus");

  start_threads();
}

Machine::Machine(Host& host, const SavedState& state, RestoreConfig config, EndHandler on_end,
                 Stopwatch& stopwatch)
    : Machine(host, state.memory_bytes, config.track_writes, std::move(on_end)) {
  ram_.load(config.memory_layers, state.memory_layer);
  // A rehearsal has to find every page that the guest writes, and no other.
  discards_free_pages_ = config.working_set.has_value();
  stopwatch.lap("map_memory");

  create_vm(state.kvm.vcpus.size());
  stopwatch.lap("create_vm");

  // Paused devices raise no interrupt, so they can be made before KVM's state is in place.
  create_board(Board::config_for(state.devices, std::move(config.backends)));
  board_->restore(state.devices);
  stopwatch.lap("create_devices");

  const x86::Cpuid offered = x86::offered_cpuid(host_.kvm);
  for (const x86::VcpuState& vcpu : state.kvm.vcpus) {
    x86::check_cpu_features(vcpu.cpuid, offered);
    cpuids_.push_back(vcpu.cpuid);
  }
  x86::restore_kvm_state(vm_->fd(), vcpu_fds_, state.kvm);
  has_generation_id_ = state.has_generation_id;
  if (config.new_generation && has_generation_id_) {
    place_new_generation_id(ram_.memory());
    vm_->pulse_interrupt(x86::kAcpiEventInterrupt);
  }
  stopwatch.lap("load_cpus");

  // This needs the vCPU's paging mode, and goes before any thread with which to share a TLB.
  const std::vector<snapshot::Run> unmapped = ram_.page_in(
      config.memory_layers.front(), config.working_set, config.more_pages, vcpu_fds_.front());
  // This comes last, so that the working set does not wait for huge pages to be found and cleared.
  if (config.huge_pages) {
    ram_.offer_huge_pages();
  }
  stopwatch.lap("page_in");

  start_threads();
  if (!unmapped.empty()) {
    // KVM would wait for RCU if the vCPU ran on one thread now and on another later.
    x86::touch_pages(vcpu_fds_.front(), ram_.memory(), unmapped,
                     [this] { vcpus_.front().run_until_port_access(); });
    stopwatch.lap("touch_pages");
  }
}

void Machine::create_vm(std::uint32_t vcpus) {
  base::Fd empty = host_.empty_vm ? std::move(host_.empty_vm) : create_empty_vm(host_.kvm);
  // Memory goes in first: once there is an interrupt controller, a new slot waits for RCU.
  vm_.emplace(std::move(empty), ram_.memory(), ram_.tracks_writes());
  vcpu_fds_ = x86::create_vcpus(vm_->fd(), vcpus);
}

void Machine::create_board(DeviceConfig config) {
  board_.emplace(host_, *vm_, ram_.memory(), std::move(config),
                 [this](base::GuestAddress start, std::size_t size) {
                   if (discards_free_pages_) {
                     ram_.discard(*vm_, start, size);
                   }
                 });
}

void Machine::start_threads() {
  for (const base::Fd& fd : vcpu_fds_) {
    kvm_counters_.push_back(open_kvm_counters(fd));
    vcpus_.emplace_back(host_.kvm, fd, *board_, [this](Ending ending) {
      const std::scoped_lock lock(ending_mutex_);
      if (!ending_) {
        ending_ = std::move(ending);
        report_end_.schedule();
      }
    });
  }
}

std::optional<Ending> Machine::ending() const {
  const std::scoped_lock lock(ending_mutex_);
  return ending_;
}

void Machine::resume() {
  if (!paused_ || ending()) {
    return;
  }
  if (std::exchange(has_run_, true)) {
    std::ranges::for_each(vcpu_fds_, x86::announce_pause);
  } else {
    jail::filter_loop_thread();
  }
  board_->resume();
  std::ranges::for_each(vcpus_, &Vcpu::resume);
  paused_ = false;
}

void Machine::pause() {
  std::ranges::for_each(vcpus_, &Vcpu::request_pause);
  std::ranges::for_each(vcpus_, &Vcpu::await_pause);
  board_->pause();
  paused_ = true;
}

void Machine::check_save(const SaveConfig& config) const {
  if (const auto ended = ending()) {
    fail(ErrorKind::kConflict, "cannot save the VM: the guest {}", ended->reason);
  }
  if (!paused_) {
    fail(ErrorKind::kConflict, "cannot save a running VM. Pause it first");
  }
  if (config.diff && !ram_.tracks_writes()) {
    fail(ErrorKind::kConflict, "cannot save a diff: this VM does not track the pages it writes");
  }
  if (config.next_private_layers.size() != board_->private_layer_count()) {
    fail(ErrorKind::kInvalid, "the number of private layers is {} in the VM, but {} in the request",
         board_->private_layer_count(), config.next_private_layers.size());
  }
  // A file that holds anything may be one that some VM has mapped.
  std::set<std::pair<dev_t, ino_t>> seen;
  const auto check_new = [&](const base::Fd& file, std::string_view what) {
    const struct stat status = status_of_regular(file, what);
    if (status.st_size != 0 || !seen.emplace(status.st_dev, status.st_ino).second) {
      fail(ErrorKind::kInvalid, "{} must be an empty file of its own", what);
    }
  };
  check_new(config.state, "the new state");
  check_new(config.memory_layer, "the new memory layer");
  for (const base::Fd& layer : config.next_private_layers) {
    check_new(layer, "each new private layer");
  }
}

void Machine::save(SaveConfig config, Stopwatch& stopwatch) {
  check_save(config);
  snapshot::LayerId memory_layer{};
  try {
    // The devices go before KVM's state, which holds the last interrupts that they raised.
    base::Value devices = board_->save();
    stopwatch.lap("save_devices");

    x86::KvmState kvm = x86::save_kvm_state(host_.kvm, vm_->fd(), vcpu_fds_, cpuids_);
    stopwatch.lap("save_cpus");

    memory_layer = ram_.save(*vm_, config.memory_layer, config.diff);
    stopwatch.lap("write_memory");

    write_saved_state(config.state, {.memory_bytes = ram_.size(),
                                     .memory_layer = memory_layer,
                                     .kvm = std::move(kvm),
                                     .devices = std::move(devices),
                                     .note = std::move(config.note),
                                     .has_generation_id = has_generation_id_,
                                     .cpu_features = x86::feature_names(cpuids_.front())});
    stopwatch.lap("write_state");

    if (config.checksum) {
      snapshot::add_checksum(config.memory_layer, "the memory layer");
      board_->add_checksums();
      stopwatch.lap("checksum");
    }
    if (config.sync) {
      board_->sync_drives();
      base::sync_file(config.memory_layer, "the memory layer");
      base::sync_file(config.state, "the snapshot's state");
      stopwatch.lap("sync");
    }
  } catch (...) {
    board_->roll_back();
    throw;
  }
  board_->commit(std::move(config.next_private_layers));
  ram_.commit(memory_layer, config.diff);
  ++saves_;
}

void Machine::restack(std::span<const base::Fd> memory, std::vector<std::vector<base::Fd>> drives) {
  if (!paused_) {
    fail(ErrorKind::kConflict, "cannot change the layers of a running VM. Pause it first");
  }
  ram_.restack(memory);
  board_->restack(std::move(drives));
}

std::uint64_t Machine::spill(base::Fd file) {
  const auto go_on = [this, was_running = !paused_] {
    if (was_running) {
      resume();
    }
  };
  pause();
  std::uint64_t moved = 0;
  try {
    moved = ram_.spill(*vm_, std::move(file));
  } catch (...) {
    go_on();
    throw;
  }
  ++spills_;
  go_on();
  return moved;
}

devices::Counters Machine::counters() const {
  devices::Counters counters = board_->counters();
  for (const Vcpu& vcpu : vcpus_) {
    vcpu.add_counters(counters);
  }
  for (const base::Fd& file : kvm_counters_) {
    add_kvm_counters(file, counters);
  }
  counters["saves"] = saves_;
  if (spills_ > 0 || ram_.spilled_bytes() > 0) {
    counters["spill.count"] = spills_;
    counters["spill.file_bytes"] = ram_.spilled_bytes();
  }
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  counters["page_faults.minor"] = usage.ru_minflt;
  counters["page_faults.major"] = usage.ru_majflt;
  return counters;
}

}  // namespace mayfly::vmm
