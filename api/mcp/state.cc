#include "api/mcp/state.h"

#include "agent/hosting/hosted_server.h"
#include "api/mcp/built_in_server.h"

namespace mayfly::api::mcp {

Task<> State::during(Task<> front_doors) {
  return agent::first_of(std::move(front_doors), links.drop_expired_periodically());
}

std::shared_ptr<Session> State::open_session(Spec spec, std::shared_ptr<Client> client) {
  const auto context =
      std::make_shared<SessionContext>(hosting, std::move(spec), std::move(client));
  return std::make_shared<Session>(context, context->spec().command.empty()
                                                ? make_built_in_server(context, links)
                                                : make_hosted_server(context));
}

}  // namespace mayfly::api::mcp
