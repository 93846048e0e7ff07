#include "api/http/host_routes.h"

#include <nlohmann/json.hpp>

#include "agent/fleet/roaming.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

agent::fleet::Fleet& required_fleet(Request& request) {
  if (!request.agent.services().fleet) {
    base::fail(base::ErrorKind::kConflict,
               "this agent is in no fleet. Set etcd and s3 to make one");
  }
  return *request.agent.services().fleet;
}

}  // namespace

Task<> get_hosts(Request& request) {
  agent::fleet::Fleet& fleet = required_fleet(request);
  std::map<std::string, std::size_t> sandboxes;
  for (const auto& [id, record] : fleet.registry().all(agent::SandboxRecord::kKind)) {
    ++sandboxes[fleet.owner_of(id)];
  }
  std::vector<agent::fleet::Member> members = fleet.members();
  std::ranges::sort(members, {}, &agent::fleet::Member::name);
  base::Json list = base::Json::array();
  for (const agent::fleet::Member& member : members) {
    list.push_back({{"id", member.id},
                    {"name", member.name},
                    {"self", member.id == fleet.id()},
                    {"url", member.url.text()},
                    {"cpu", member.cpu},
                    {"memory_mb", member.memory_bytes / base::kMiB},
                    {"used_mb", member.used_bytes / base::kMiB},
                    {"sandboxes", sandboxes[member.id]},
                    {"draining", member.is_draining}});
  }
  return request.reply(list);
}

Task<> post_drain(Request& request) {
  required_fleet(request);
  co_await request.no_fields();
  const auto drained = co_await request.agent.roaming()->drain(request.caller);
  const base::Json reply = {{"moved", drained.moved}, {"failures", drained.failures}};
  co_await request.agent.services().record_audit(request.caller, "host.drain", reply);
  co_await request.reply(reply);
}

Task<> delete_drain(Request& request) {
  co_await required_fleet(request).set_draining(false);
  co_await request.reply_no_content();
}

Task<> post_move(Request& request) {
  required_fleet(request);
  const base::Value body = co_await request.json();
  body.allow_only({"sandbox_id", "resume"});
  const std::string id = base::fold(body["sandbox_id"].string());
  const bool resumes = body.find("resume").transform(&base::Value::boolean).value_or(false);
  const bool is_taken = co_await request.agent.roaming()->take_over(id);
  const auto& here = request.agent.sandboxes().all();
  if (!is_taken || !here.contains(id)) {
    base::fail(base::ErrorKind::kConflict, "the fleet has no paused sandbox \"{}\"",
               base::printable(id));
  }
  if (resumes) {
    const agent::SandboxRef sandbox = here.at(id);
    agent::Caller caller = request.caller;
    caller.tenant = sandbox->record().tenant;
    co_await sandbox->use(caller);
  }
  co_await request.reply_no_content();
}

Task<> post_collect(Request& request) {
  agent::fleet::Fleet& fleet = required_fleet(request);
  co_await request.no_fields();
  const std::size_t removed = co_await fleet.collect(std::chrono::seconds(0));
  const base::Json reply = {{"removed", removed}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
