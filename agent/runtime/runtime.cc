#include "agent/runtime/runtime.h"

#include <algorithm>
#include <thread>

#include "agent/async/failure.h"
#include "base/random.h"

namespace mayfly::agent {
namespace {

/// A restore also waits for the kernel and the disk, so each CPU can be given several.
std::size_t most_starting() { return 8UZ * std::max(1U, std::thread::hardware_concurrency()); }

}  // namespace

Runtime::Runtime(const Config& config, Spawner& spawner, Files& files, TaskGroup& background)
    : config_(config),
      spawner_(spawner),
      files_(files),
      background_(background),
      networks_(background, spawner.network_factory()),
      admission_(config.memory_bytes.value_or(spawner.host_memory().total_bytes / 4 * 3),
                 config.queue_limit, most_starting()),
      pool_(spawner, admission_, config.pool, files, background) {}

Task<std::shared_ptr<Vm>> Runtime::start(VmOptions options) {
  if (options.gateway) {
    // The guest is told at once whether it has a link, although the network is made later.
    const bool has_networks = co_await networks_.are_possible();
    if (!has_networks) {
      options.gateway.reset();
    }
  }

  PooledVm pooled;
  if (options.uses_pool && options.is_source_reused && options.saving != Saving::kOnce &&
      !std::holds_alternative<ColdBoot>(options.source)) {
    const auto use = options.saving == Saving::kNever ? Pool::Use::kCall : Pool::Use::kSandbox;
    pooled = pool_.take_vm(options.spec, options.source, use);
  }
  std::unique_ptr<Vmm> vmm = std::move(pooled.vmm);
  const bool is_pooled = vmm != nullptr;
  if (is_pooled) {
    admission_.assign(*vmm->account(), options.tenant);
  } else {
    const Clock::time_point asked_at = options.asked_at.value_or(Clock::now());
    Admission::Reservation account = co_await admission_.reserve(options.tenant, asked_at);
    vmm = pool_.take_process(options.spec, options.uses_pool);
    vmm->charge(std::move(account));
  }

  const auto vm = std::make_shared<Vm>(*this, std::move(options), std::move(vmm));
  co_await vm->vmm_->process().until_ready();
  monitor_.set_weight(*vm->account());
  if (vm->options_.saving != Saving::kPersistent) {
    vm->send_start(is_pooled);
    co_return vm;
  }
  vm->persist({.stack = std::get<LayerStack>(vm->options_.source), .run = base::random_hex(16)});
  const Failure failure = co_await failure_of(vm->restore(std::move(pooled)));
  if (failure) {
    vm->end(*failure);
    co_await vm->until_gone();
    rethrow(failure);
  }
  vm->note_started();
  co_return vm;
}

}  // namespace mayfly::agent
