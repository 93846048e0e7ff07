#include "api/doors/front_doors.h"

#include "agent/async/stall_detector.h"
#include "api/http/routes.h"
#include "api/mcp/routes.h"
#include "api/server/server.h"

namespace mayfly::api {
namespace {

constexpr std::chrono::milliseconds kLongestTurn{20};
/// That machine is many times slower, and the loop shares its one CPU with every guest.
constexpr std::chrono::milliseconds kLongestEmulatedTurn{2000};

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
  agent::detect_stalls(is_emulated ? kLongestEmulatedTurn : kLongestTurn);
  co_await agent.during(mcp_state.during(listen(serve_client)), serve_visitor);
}

}  // namespace mayfly::api
