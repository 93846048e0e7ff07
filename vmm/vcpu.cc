#include "vmm/vcpu.h"

#include <pthread.h>
#include <sys/mman.h>

#include <chrono>
#include <csignal>

#include "base/error.h"
#include "vmm/jail/seccomp.h"
#include "vmm/kvm.h"

namespace mayfly::vmm {
namespace {

/// Its only effect is to end KVM_RUN.
constexpr int kKickSignal = SIGUSR1;

/// Together they let KVM try for two seconds to start its thread.
constexpr int kMaxRefusals = 100;
constexpr std::chrono::milliseconds kWaitAfterRefusal(20);

/// A guest can divert the code that it is given, as with a breakpoint, and never reach the port.
constexpr std::chrono::seconds kLongestRunToPort(2);

void prepare_kick_signal() {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  base::check(::sigaction(kKickSignal, &action, nullptr), "cannot handle a signal");

  // Whoever started this process may have blocked it. New threads inherit this one's mask.
  sigset_t kick;
  sigemptyset(&kick);
  sigaddset(&kick, kKickSignal);
  ::pthread_sigmask(SIG_UNBLOCK, &kick, nullptr);
}

Ending crash(std::string_view cause) {
  return {.reason = fmt::format("crashed: {}", cause), .clean = false};
}

}  // namespace

Vcpu::Vcpu(const base::Fd& kvm, const base::Fd& fd, Board& board,
           std::function<void(Ending)> on_end)
    : fd_(fd),
      board_(board),
      on_end_(std::move(on_end)),
      shared_(base::Mapping::shared(fd, ask_kvm(kvm, KVM_GET_VCPU_MMAP_SIZE, 0, "size a vCPU"),
                                    PROT_READ | PROT_WRITE)) {
  prepare_kick_signal();
  try {
    thread_ = std::thread(&Vcpu::run_thread, this);
  } catch (const std::system_error& error) {
    base::fail(base::ErrorKind::kSystem, "cannot start a vCPU's thread: {}",
               base::describe_errno(error.code().value()));
  }
}

Vcpu::~Vcpu() {
  give_order(Order::kQuit);
  thread_.join();
}

void Vcpu::resume() { give_order(Order::kRun); }

void Vcpu::request_pause() { give_order(Order::kPause); }

void Vcpu::await_pause() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !running_; });
}

void Vcpu::run_until_port_access() {
  pauses_at_port_ = true;
  resume();
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kLongestRunToPort,
                      [&] { return !running_ && (order_ != Order::kRun || ended_); });
  }
  request_pause();
  await_pause();
  pauses_at_port_ = false;
}

void Vcpu::add_counters(devices::Counters& counters) const {
  counters["exits.port"] += port_exits_;
  counters["exits.mmio"] += memory_exits_;
  counters["exits.signal"] += signal_exits_;
}

kvm_run& Vcpu::shared() const { return *reinterpret_cast<kvm_run*>(shared_.bytes().data()); }

void Vcpu::give_order(Order order) {
  {
    const std::scoped_lock lock(mutex_);
    order_ = order;
    // The signal ends a KVM_RUN that is under way, and the flag ends one that has yet to begin.
    std::atomic_ref(shared().immediate_exit) = order == Order::kRun ? 0 : 1;
    if (running_ && order != Order::kRun) {
      ::pthread_kill(thread_.native_handle(), kKickSignal);
    }
  }
  changed_.notify_all();
}

/// Every vCPU thread starts here.
void Vcpu::run_thread() {
  jail::filter_vcpu_thread();
  while (await_turn()) {
    if (auto ending = run_until_interrupted()) {
      ended_ = true;
      on_end_(*std::move(ending));
    }
  }
}

bool Vcpu::await_turn() {
  std::unique_lock lock(mutex_);
  running_ = false;
  changed_.notify_all();
  changed_.wait(lock, [&] { return order_ == Order::kQuit || (order_ == Order::kRun && !ended_); });
  running_ = order_ == Order::kRun;
  return running_;
}

/// KVM finishes an access that we served before it looks at immediate_exit. So once it reports an
/// interruption, the vCPU's state is whole.
std::optional<Ending> Vcpu::run_until_interrupted() {
  while (true) {
    if (::ioctl(fd_.get(), KVM_RUN, 0) == 0) {
      refusals_in_a_row_ = 0;
      if (auto ending = serve_exit()) {
        return ending;
      }
    } else if (errno == EINTR) {
      ++signal_exits_;
      return std::nullopt;
    } else if (errno == EAGAIN) {
      return wait_after_refusal();
    } else {
      return crash(fmt::format("KVM cannot run it: {}", base::describe_errno(errno)));
    }
  }
}

/// KVM_RUN fails with EAGAIN once when a waiting vCPU is started. It also does while KVM cannot
/// start a thread of its own, which can last, and hides immediate_exit. So the caller looks for an
/// order before it tries again.
std::optional<Ending> Vcpu::wait_after_refusal() {
  if (++refusals_in_a_row_ > kMaxRefusals) {
    return crash("KVM cannot start a thread for the VM. Raise the host's limit on processes");
  }
  if (refusals_in_a_row_ > 1) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kWaitAfterRefusal, [&] { return order_ != Order::kRun; });
  }
  return std::nullopt;
}

std::optional<Ending> Vcpu::serve_exit() {
  const kvm_run& run = shared();
  switch (run.exit_reason) {
    case KVM_EXIT_IO:
      return serve_port();
    case KVM_EXIT_MMIO:
      serve_memory();
      return std::nullopt;
    case KVM_EXIT_SHUTDOWN:
      // A PC resets on a triple fault, and Linux causes one when no other way to reboot works.
      return Ending{.reason = "reset itself with a triple fault"};
    case KVM_EXIT_FAIL_ENTRY:
      return crash(fmt::format("the CPU refused its state, with reason {:#x}",
                               run.fail_entry.hardware_entry_failure_reason));
    case KVM_EXIT_INTERNAL_ERROR:
      return crash(run.internal.suberror == KVM_INTERNAL_ERROR_EMULATION
                       ? "KVM cannot emulate one of its instructions"
                       : fmt::format("KVM reports internal error {}", run.internal.suberror));
    default:
      return crash(fmt::format("KVM stopped it for reason {}", run.exit_reason));
  }
}

/// Every port is a byte wide, so a wider access reaches its neighbours, as on an ISA bus.
std::optional<Ending> Vcpu::serve_port() {
  if (pauses_at_port_) {
    request_pause();
    return std::nullopt;
  }
  ++port_exits_;
  const auto& io = shared().io;
  const auto data = shared_.bytes().subspan(io.data_offset, std::size_t{io.size} * io.count);
  for (std::size_t i = 0; i < data.size(); ++i) {
    const std::uint16_t port = io.port + i % io.size;
    if (io.direction == KVM_EXIT_IO_IN) {
      data[i] = std::byte{board_.read_port(port)};
    } else if (const auto reason =
                   board_.write_port(port, std::to_integer<std::uint8_t>(data[i]))) {
      return Ending{.reason = std::string(*reason)};
    }
  }
  return std::nullopt;
}

void Vcpu::serve_memory() {
  ++memory_exits_;
  auto& mmio = shared().mmio;
  const auto data = std::as_writable_bytes(std::span(mmio.data)).first(mmio.len);
  if (mmio.is_write != 0) {
    board_.write_memory({mmio.phys_addr}, data);
  } else {
    board_.read_memory({mmio.phys_addr}, data);
  }
}

}  // namespace mayfly::vmm
