#include "agent/runtime/vm.h"

#include "agent/async/log.h"
#include "agent/async/worker.h"
#include "agent/runtime/page_map.h"
#include "agent/runtime/runtime.h"
#include "agent/store/full_disk.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;

/// A save writes up to all of memory and the disk.
constexpr auto kAnswerLimit = 10min;
constexpr auto kBootLimit = 120s;
constexpr auto kTimeBetweenNetworkTries = 1s;

/// mayfly-guest answers a first message that is not Hello with Failure, so any byte shows that it
/// listens. Until then the guest's kernel refuses the connection.
Task<> probe_until_answered(Vm& vm) {
  std::string probe;
  protocol::guest::append_message(probe, protocol::guest::Done());
  while (true) {
    Stream stream = vm.connect();
    co_await stream.write(probe);
    const std::string_view answer = co_await stream.read();
    if (!answer.empty()) {
      break;
    }
    co_await sleep_for(20ms);
  }
}

}  // namespace

Vm::Vm(Runtime& runtime, VmOptions options, std::unique_ptr<Vmm> vmm)
    : runtime_(runtime),
      options_(std::move(options)),
      vmm_(std::move(vmm)),
      is_plugged_(options_.gateway != nullptr) {
  const auto* stack = std::get_if<LayerStack>(&options_.source);
  may_have_connections_ = stack != nullptr && stack->memory.size() > 1;
}

Vm::~Vm() {
  if (Account* const own = account()) {
    runtime_.admission_.note_ended(*own);
  }
  runtime_.pool_.retire(std::move(vmm_));
}

/// Does not wait for the answer, so that the caller's work is there when the guest wakes.
void Vm::send_start(bool is_pooled) {
  startup_.is_pooled = is_pooled;
  if (is_pooled) {
    if (!is_built_in(options_.source)) {
      vmm_->send(control::Resume());
    }
    return;
  }
  base::Fd layer =
      options_.private_layer ? std::move(options_.private_layer) : runtime_.files_.take_scratch();
  if (const auto* boot = std::get_if<ColdBoot>(&options_.source)) {
    vmm_->send(boot_request(*boot->files, spec(), std::move(layer)));
    return;
  }
  control::Restore request = restore_request(options_.source, std::move(layer));
  request.paging = options_.paging;
  request.track_writes = options_.saving != Saving::kNever;
  request.taps_on_demand = options_.saving == Saving::kNever;
  vmm_->send(std::move(request));
}

Task<> Vm::until_started() {
  const AsyncMutex::Lock lock = co_await asking_.lock();
  if (has_started_) {
    co_return;
  }
  control::Done done = co_await vmm_->done();
  if (!startup_.is_pooled) {
    startup_.phases = std::move(done.phases);
  } else if (!is_built_in(options_.source)) {
    // This one answers the Resume.
    co_await vmm_->done();
  }
  startup_.duration = Clock::now() - started_at();
  has_started_ = true;
  note_started();
}

Task<> Vm::until_booted() {
  const bool booted = co_await within(kBootLimit, probe_until_answered(*this));
  if (!booted) {
    fail(fmt::format("did not finish booting in {} s", kBootLimit.count()));
  }
}

Task<> Vm::supervise(Task<> work) {
  const base::ScopeExit release([this] {
    options_.quota.reset();
    options_.gateway.reset();
    network_.reset();
    if (!saves_) {
      // Nothing reads the VMM's answers any more, so nobody may wait for one.
      end({base::ErrorKind::kConflict, "the VM's work is done"});
    }
  });
  co_await vmm_->supervise(first_of(std::move(work), serve_network()));
}

protocol::guest::Link Vm::link() const {
  using enum protocol::guest::Link;
  if (!is_plugged_) {
    return kNone;
  }
  return may_have_connections_ ? kNew : kSame;
}

Task<> Vm::take_network() {
  if (is_plugged_) {
    network_ = co_await runtime_.networks_.take();
  }
  is_plugged_ = network_.has_value();
  if (network_) {
    taps_.push_back(std::move(network_->tap));
  }
}

/// A sandbox must not lose its work because the host cannot make a network just now.
Task<> Vm::wait_for_network() {
  for (bool is_first = true;; is_first = false) {
    try {
      co_await take_network();
      co_return;
    } catch (const base::Error& error) {
      if (is_first) {
        log_warning(fmt::format("the packets of {} wait: {}", options_.sandbox_id, error.what()));
      }
    }
    co_await sleep_for(kTimeBetweenNetworkTries);
  }
}

Task<> Vm::serve_network() {
  co_await until_started();
  // An adopted VM may have asked the last agent, so it has been given its network unasked.
  if (options_.saving != Saving::kOnce && !vmm_->process().is_adopted) {
    if (!std::holds_alternative<ColdBoot>(options_.source)) {
      co_await vmm_->until_it_wants_taps();
    }
    Task<> taking = saves_ ? wait_for_network() : take_network();
    co_await std::move(taking);
    // The guest's first packet waits for this, even if there is no tap.
    control::Request replug = control::Replug{std::move(taps_)};
    co_await ask(std::move(replug));
  }
  if (network_) {
    co_await options_.gateway->serve(std::move(network_->connections),
                                     std::move(network_->queries));
  } else {
    co_await until_cancelled();
  }
}

Task<control::Done> Vm::ask(control::Request request) {
  co_await until_started();
  const AsyncMutex::Lock lock = co_await asking_.lock();
  vmm_->send(std::move(request));
  co_return co_await answer();
}

Task<control::Done> Vm::answer() {
  control::Done done;
  const bool answered = co_await within(kAnswerLimit, during(into(done, vmm_->done())));
  if (!answered) {
    end({base::ErrorKind::kGuestFailed, "mayfly-vmm stopped answering"});
    throw base::Error(*ending_);
  }
  co_return done;
}

Task<> Vm::save_to(control::Save files) {
  is_saving_ = true;
  co_await ask(control::Pause());
  files.next_private_layers.push_back(base::make_memory_file("unused layer"));
  control::Request request = std::move(files);
  co_await ask(std::move(request));
}

GuestClock Vm::clock() const {
  return [this] {
    const Clock::time_point now = Clock::now();
    return now - time_stood_.total(now);
  };
}

Task<GuestActivity> Vm::activity() {
  const control::Done measured = co_await measure();
  GuestActivity activity{.measured_at = Clock::wall(), .cpu_time = vmm_->process().cpu_time()};
  for (const auto& [name, count] : measured.counters) {
    if (name.ends_with(".bytes_read") || name.ends_with(".bytes_written")) {
      activity.disk_bytes += count;
    } else if (name.ends_with(".rx_frames") || name.ends_with(".tx_frames")) {
      activity.network_frames += count;
    }
  }
  co_return activity;
}

std::chrono::nanoseconds Vm::cpu_time() const {
  try {
    cpu_time_ = ending_ ? cpu_time_ : std::max(cpu_time_, vmm_->process().cpu_time());
  } catch (const base::Error&) {
    // The VMM has just died, so the last reading stands.
  }
  return cpu_time_;
}

Task<snapshot::WorkingSet> Vm::touched_pages() {
  control::Done measured = co_await measure();
  const base::Fd page_map = vmm_->process().open_page_map();
  snapshot::WorkingSet set;
  // A VMM that lies about the address only spoils the hints for its own snapshot.
  const auto job = [&] {
    set = read_touched_pages(page_map, measured.counters["ram_address"], spec().memory_bytes);
  };
  co_await run_blocking(job);
  co_return set;
}

void Vm::require_room() const {
  if (is_disk_full()) {
    fail_for_full_disk();
  }
  if (!ending_ && hold_ == Hold::kStuck) {
    base::fail(base::ErrorKind::kBusy,
               "the guest is waiting for memory: the host has none left, and cannot move any to "
               "its disk. Try again");
  }
}

void Vm::fail(std::string_view what) const {
  require_room();
  vmm_->fail(what);
}

Task<> Vm::blame_guest(std::string what) {
  co_await during(sleep_for(1s));
  fail(what);
}

void Vm::end(const base::Error& reason) {
  if (!ending_) {
    if (Account* const own = account()) {
      runtime_.admission_.note_ended(*own);
    }
    cpu_time_ = saves_ ? cpu_time() : cpu_time_;
    ending_ = reason;
    options_.quota.reset();
    changed_.notify();
  }
}

/// Throws the reason.
Task<> Vm::until_ended() {
  while (!ending_) {
    co_await changed_.wait();
  }
  throw base::Error(*ending_);
}

Task<> Vm::kill() { return vmm_->kill(); }

}  // namespace mayfly::agent
