#include "vmm/firecracker/metrics.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include <utility>

#include "vmm/firecracker/documents.h"
#include "vmm/firecracker/files.h"

namespace mayfly::vmm::firecracker {
namespace {

base::Fd start_minute_timer() {
  base::Fd timer(base::check(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC),
                             "cannot make a timer"));
  const itimerspec period{.it_interval = {.tv_sec = 60}, .it_value = {.tv_sec = 60}};
  base::check(::timerfd_settime(timer.get(), 0, &period, nullptr), "cannot start a timer");
  return timer;
}

}  // namespace

Metrics::Metrics(devices::EventLoop& loop, MetricsConfig config, std::string id, Source source)
    : config_(std::move(config)),
      id_(std::move(id)),
      source_(std::move(source)),
      file_(for_field("metrics_path", [&] { return LineFile(config_.metrics_path); })),
      timer_(start_minute_timer()),
      watch_(loop, timer_.get()) {
  await_tick();
}

bool Metrics::flush() { return file_.write(describe_metrics(config_, id_, source_())); }

void Metrics::await_tick() {
  watch_.when(devices::Watch::kReadable, [this] {
    if (std::uint64_t ticks = 0; ::read(timer_.get(), &ticks, sizeof(ticks)) > 0) {
      flush();
    }
    await_tick();
  });
}

}  // namespace mayfly::vmm::firecracker
