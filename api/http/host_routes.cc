// The hosts of a fleet, and its store. A route that names a host is answered by that host.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

/// Of the host that the path names, if it names one.
Task<std::unique_ptr<agent::FleetHandle>> fleet_of(Request& request) {
  return request.service.fleet(
      request.context, request.ids.empty() ? std::nullopt : std::optional(request.ids.front()));
}

}  // namespace

Task<> get_hosts(Request& request) {
  const auto fleet = co_await fleet_of(request);
  base::Json list = base::Json::array();
  for (const agent::FleetHandle::Host& host : fleet->hosts()) {
    list.push_back({{"id", host.id},
                    {"name", host.name},
                    {"self", host.is_self},
                    {"url", host.url},
                    {"cpu", host.cpu},
                    {"memory_mb", host.memory_bytes / base::kMiB},
                    {"used_mb", host.used_bytes / base::kMiB},
                    {"sandboxes", host.sandboxes},
                    {"draining", host.is_draining}});
  }
  co_await request.reply(list);
}

Task<> post_drain(Request& request) {
  const auto fleet = co_await fleet_of(request);
  co_await request.no_fields();
  const auto drained = co_await fleet->drain();
  const base::Json reply = {{"moved", drained.moved}, {"failures", drained.failures}};
  co_await request.reply(reply);
}

Task<> delete_drain(Request& request) {
  const auto fleet = co_await fleet_of(request);
  co_await fleet->stop_draining();
  co_await request.reply_no_content();
}

Task<> post_move(Request& request) {
  const auto fleet = co_await fleet_of(request);
  const base::Value body = co_await request.json();
  body.allow_only({"sandbox_id", "resume"});
  const std::string id = base::fold(body["sandbox_id"].string());
  const bool resumes = read_flag(body, "resume", false);
  co_await fleet->take_sandbox(id, resumes);
  co_await request.reply_no_content();
}

Task<> post_collect(Request& request) {
  const auto fleet = co_await fleet_of(request);
  co_await request.no_fields();
  const std::size_t removed = co_await fleet->collect_layers();
  const base::Json reply = {{"removed", removed}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
