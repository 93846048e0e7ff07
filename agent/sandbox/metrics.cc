#include "agent/sandbox/metrics.h"

#include <algorithm>
#include <span>

#include "agent/async/worker.h"
#include "agent/store/host_disk.h"

namespace mayfly::agent {
namespace {

/// Measuring this many, and writing them as JSON, takes the loop about a millisecond.
constexpr std::size_t kMeasuredAtOnce = 128;

std::uint64_t layer_bytes_of(const LayerStack& stack) {
  std::uint64_t bytes = 0;
  for (const FileRef& file : stack.files()) {
    bytes += file->is_built_in() ? 0 : file->bytes();
  }
  return bytes;
}

/// All but the size of the layer that its guest is writing, which only the file system knows.
SandboxMetrics known_metrics(const Sandbox& sandbox) {
  SandboxMetrics metrics = metrics_in(sandbox.record());
  metrics.cpu_time = sandbox.cpu_time();
  metrics.sent_bytes = sandbox.gateway().sent_bytes();
  metrics.received_bytes = sandbox.gateway().received_bytes();
  if (const Vm* vm = sandbox.running_vm()) {
    metrics.memory_bytes = vm->memory_bytes();
    metrics.disk_bytes += vm->spilled_bytes();
  }
  return metrics;
}

Path growing_layer_of(const Sandbox& sandbox) {
  const Vm* vm = sandbox.running_vm();
  return vm != nullptr ? vm->private_layer()->path() : Path();
}

std::string start_of_labels(const Strings& metadata) {
  constexpr std::size_t kMax = MeasuredSandbox::kMaxLabelBytes;
  std::string text;
  for (auto label = metadata.begin(); label != metadata.end() && text.size() < kMax; ++label) {
    text.append(text.empty() ? "" : ",").append(label->first, 0, kMax);
    text.append("=").append(label->second, 0, kMax);
  }
  return text.substr(0, kMax);
}

}  // namespace

SandboxMetrics metrics_in(const SandboxRecord& record) {
  return {.cpu_time = record.cpu_time,
          .disk_bytes = record.chain ? layer_bytes_of(record.chain->stack) : 0,
          .sent_bytes = record.sent_bytes,
          .received_bytes = record.received_bytes};
}

SandboxMetrics measure_sandbox(const Sandbox& sandbox) {
  if (Vm* vm = sandbox.running_vm()) {
    vm->measure_memory();
  }
  SandboxMetrics metrics = known_metrics(sandbox);
  metrics.disk_bytes += space_of_file(growing_layer_of(sandbox));
  return metrics;
}

Task<> measure_sandboxes(std::vector<SandboxRef> sandboxes, std::string tenant,
                         MeasuredBatch deliver) {
  for (std::span<SandboxRef> rest = sandboxes; !rest.empty();) {
    std::vector<MeasuredSandbox> batch;
    std::vector<Path> growing;
    for (; !rest.empty() && batch.size() < kMeasuredAtOnce; rest = rest.subspan(1)) {
      const SandboxRef sandbox = std::move(rest.front());
      if (const SandboxRecord& record = sandbox->record();
          record.status != SandboxStatus::kDeleted) {
        batch.push_back({record.id, record.tenant, record.config.spec.template_name,
                         sandbox->status(), start_of_labels(record.metadata),
                         known_metrics(*sandbox)});
        growing.push_back(growing_layer_of(*sandbox));
      }
    }
    std::function<void()> job = [&] {
      for (std::size_t i = 0; i < batch.size(); ++i) {
        batch[i].metrics.disk_bytes += space_of_file(growing[i]);
      }
    };
    co_await run_off_loop(tenant, SIZE_MAX, std::move(job));
    co_await deliver(std::move(batch));
  }
}

}  // namespace mayfly::agent
