#include "agent/runtime/runtime.h"

#include "agent/async/failure.h"
#include "agent/config/host.h"
#include "base/random.h"

namespace mayfly::agent {

Runtime::Runtime(const Config& config, Spawner& spawner, Files& files, TaskGroup& background)
    : config_(config),
      spawner_(spawner),
      files_(files),
      background_(background),
      networks_(background, spawner.network_factory()),
      admission_(config.memory_bytes.value_or(host_memory_bytes() / 4 * 3), config.queue_limit),
      pool_(spawner, admission_, config.pool, config.state_dir, background) {}

Task<std::shared_ptr<Vm>> Runtime::start(VmOptions options) {
  const bool is_disposable = options.saving == Saving::kNever;
  if (is_disposable && options.gateway) {
    // The guest is told at once whether it has a link, although the network is made later.
    const bool has_networks = co_await networks_.are_possible();
    if (!has_networks) {
      options.gateway.reset();
    }
  }

  std::unique_ptr<Vmm> vmm;
  if (is_disposable && options.uses_pool && !std::holds_alternative<ColdBoot>(options.source)) {
    vmm = pool_.take_vm(options.spec, options.source);
  }
  const bool is_pooled = vmm != nullptr;
  Admission::Reservation memory;
  if (is_pooled) {
    memory = admission_.reserve_now(options.spec.memory_bytes);
  } else {
    const Clock::time_point asked_at = options.asked_at.value_or(Clock::now());
    memory = co_await admission_.reserve(options.spec.memory_bytes, asked_at);
    vmm = pool_.take_process(options.spec, options.uses_pool);
  }
  pool_.shrink();

  const auto vm =
      std::make_shared<Vm>(*this, std::move(options), std::move(vmm), std::move(memory));
  co_await vm->vmm_->process().until_ready();
  if (vm->options_.saving != Saving::kPersistent) {
    vm->send_start(is_pooled);
    co_return vm;
  }
  co_await vm->take_network();
  vm->persist({.stack = std::get<LayerStack>(vm->options_.source), .run = base::random_hex(16)});
  const Failure failure = co_await failure_of(vm->restore());
  if (failure) {
    vm->end(*failure);
    co_await vm->until_gone();
    rethrow(failure);
  }
  co_return vm;
}

}  // namespace mayfly::agent
