#include "api/doors/front_doors.h"

#include <sched.h>
#include <sys/resource.h>

#include <thread>

#include "agent/async/stall_detector.h"
#include "api/http/routes.h"
#include "api/mcp/routes.h"
#include "api/server/server.h"

namespace mayfly::api {
namespace {

constexpr std::chrono::milliseconds kLongestTurn{20};
/// That machine is many times slower, and the loop shares its one CPU with every guest.
constexpr std::chrono::milliseconds kLongestEmulatedTurn{2000};

/// Every request waits for the loop, so busy VMs should not keep it from a CPU. This needs
/// CAP_SYS_NICE, and a priority that the operator has chosen stays. With one CPU, a VM that the
/// loop has woken would only have to wait for it.
void favour_this_thread() {
  constexpr int kNice = -10;
  const sched_param none{};
  // The flag keeps the priority from the threads and processes that this one starts.
  if (std::thread::hardware_concurrency() > 1 && ::getpriority(PRIO_PROCESS, 0) == 0 &&
      ::sched_getscheduler(0) == SCHED_OTHER &&
      ::sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &none) == 0) {
    ::setpriority(PRIO_PROCESS, 0, kNice);
  }
}

}  // namespace

Task<> serve_front_doors(agent::Agent& agent, agent::Listen listen) {
  agent::SandboxService& service = agent.service();
  mcp::State mcp_state(agent.hosting());
  Routes routes = http::routes();
  std::ranges::move(mcp::routes(mcp_state), std::back_inserter(routes));
  const agent::Service serve_client =
      std::bind_front(serve_connection, std::ref(service), std::cref(routes));
  const agent::Previews::Server serve_visitor =
      std::bind_front(http::serve_preview_port, std::ref(service));
  const bool is_emulated = service.config().accel == agent::Accel::kEmulated;
  favour_this_thread();
  agent::detect_stalls(is_emulated ? kLongestEmulatedTurn : kLongestTurn);
  co_await agent.during(mcp_state.during(listen(serve_client)), serve_visitor);
}

}  // namespace mayfly::api
