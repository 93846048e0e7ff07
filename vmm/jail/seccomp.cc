#include "vmm/jail/seccomp.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "vmm/jail/filters.h"
#include "vmm/jail/signals.h"

namespace mayfly::vmm::jail {
namespace {

std::optional<Reach> process_reach;

/// It may have interrupted malloc, so it formats on the stack.
void report_violation(int signal, siginfo_t* call, void* context) {
  if (call->si_code > 0) {  // Otherwise somebody sent the signal.
    const auto& registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const auto number = static_cast<std::size_t>(call->si_syscall);
    const bool known = call->si_arch == AUDIT_ARCH_X86_64 && number < kCallNames.size();
    std::array<char, 200> line;
    const auto end = fmt::format_to_n(
        line.data(), line.size(),
        "mayfly-vmm: seccomp forbids system call {}, {}({:#x}, {:#x}, {:#x})\n", number,
        known ? kCallNames[number].data() : "", std::uint64_t(registers[REG_RDI]),
        std::uint64_t(registers[REG_RSI]), std::uint64_t(registers[REG_RDX]));
    std::ignore = ::write(STDERR_FILENO, line.data(), end.out - line.data());
  }
  die_of(signal);
}

void apply(Filter filter) {
  std::vector<sock_filter> code(filter.begin(), filter.end());
  for (sock_filter& instruction : code) {
    if (instruction.k == kOwnPid) {
      instruction.k = ::getpid();
    }
  }
  const sock_fprog program{.len = static_cast<unsigned short>(code.size()), .filter = code.data()};
  // Before Linux 5.16 a filter would also turn on speculation controls, which slow the guest. The
  // guest has its own, and the host's administrator can force them.
  base::check(
      ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program),
      "cannot apply a seccomp filter");
}

}  // namespace

void filter_process(Reach reach) {
  // With more arenas than one, glibc reads files in /sys and /proc to size and to trim them.
  ::mallopt(M_ARENA_MAX, 1);

  struct sigaction action{};
  action.sa_sigaction = report_violation;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER;
  base::check(::sigaction(SIGSYS, &action, nullptr), "cannot handle a signal");
  sigset_t violation;
  sigemptyset(&violation);
  sigaddset(&violation, SIGSYS);
  ::sigprocmask(SIG_UNBLOCK, &violation, nullptr);

  base::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot give up new privileges");
  apply(reach == Reach::kPaths ? kSetUpWithPaths : kSetUp);
  process_reach = reach;
}

void filter_loop_thread() {
  if (process_reach) {
    apply(process_reach == Reach::kPaths ? kLoopWithPaths : kLoop);
  }
}

void filter_vcpu_thread() {
  if (process_reach) {
    apply(process_reach == Reach::kPaths ? kVcpuWithTerminal : kVcpu);
  }
}

}  // namespace mayfly::vmm::jail
