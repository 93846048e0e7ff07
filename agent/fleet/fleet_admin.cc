// FleetService::fleet(): what the operator can do with the hosts of a fleet.

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/fleet/fleet_service.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

class FleetAdmin : public FleetHandle {
 public:
  FleetAdmin(HostState& host, Fleet& fleet, Caller caller)
      : host_(host), fleet_(fleet), caller_(std::move(caller)) {}

  std::vector<Host> hosts() const override {
    std::map<std::string, std::size_t> sandboxes;
    for (const auto& [id, record] : fleet_.registry.all(SandboxRecord::kKind)) {
      ++sandboxes[fleet_.ownership.owner_of(id)];
    }
    std::vector<Host> hosts;
    for (const Member& member : fleet_.hosts.all()) {
      hosts.push_back({.id = member.id,
                       .name = member.name,
                       .is_self = member.id == fleet_.hosts.id(),
                       .url = member.url.text(),
                       .cpu = member.cpu,
                       .memory_bytes = member.memory_bytes,
                       .used_bytes = member.used_bytes,
                       .sandboxes = sandboxes[member.id],
                       .is_draining = member.is_draining});
    }
    std::ranges::sort(hosts, {}, &Host::name);
    return hosts;
  }

  Task<Drained> drain() override {
    co_await fleet_.hosts.set_draining(true);
    Drained drained;
    const std::map<std::string, SandboxRef> all = host_.sandboxes.all();
    for (const auto& [id, sandbox] : all) {
      if (sandbox->record().lifecycle.persistent && sandbox->status() != SandboxStatus::kFailed &&
          fleet_.ownership.is_ours(id)) {
        try {
          const std::string host_name = co_await move_away(sandbox);
          drained.moved[id] = host_name;
        } catch (const base::Error& error) {
          drained.failures[id] = error.what();
        }
      }
    }
    const base::Json details = {{"moved", drained.moved}, {"failures", drained.failures}};
    co_await host_.services.record_audit(caller_, "host.drain", details);
    co_return drained;
  }

  Task<> stop_draining() override { return fleet_.hosts.set_draining(false); }

  Task<> take_sandbox(std::string id, bool resume) override {
    const bool is_taken = co_await fleet_.roaming.take_over(id);
    const auto& here = host_.sandboxes.all();
    if (!is_taken || !here.contains(id)) {
      base::fail(base::ErrorKind::kConflict, "the fleet has no paused sandbox \"{}\"",
                 base::printable(id));
    }
    if (resume) {
      const SandboxRef sandbox = here.at(id);
      Caller owner = caller_;
      owner.tenant = sandbox->record().tenant;
      co_await sandbox->use(owner);
    }
  }

  Task<std::size_t> collect_layers() override { return fleet_.records.collect_layers({}); }

 private:
  /// Returns the name of the new host. If this fails after the pause, any use resumes the sandbox
  /// here.
  Task<std::string> move_away(SandboxRef sandbox) {
    // The peer has to fetch the sandbox's files in this time.
    constexpr std::chrono::hours kMoveLimit{1};
    const Membership& hosts = fleet_.hosts;
    const SandboxRecord& record = sandbox->record();
    Needs needs = fleet_.records.needs_of(SandboxRecord::kKind, record.id);
    if (record.chain) {
      needs.cpu_features =
          needed_cpu_features(record.chain->stack.state->open(), hosts.self().cpu_features);
    }
    if (!needs.fits_cpu_of(choose(hosts.all(), needs, hosts.id()).value_or(Member()))) {
      base::fail(base::ErrorKind::kConflict, "no other host has the CPU features that it uses");
    }
    const bool was_running = sandbox->status() == SandboxStatus::kRunning;
    Caller owner = caller_;
    owner.tenant = record.tenant;
    co_await sandbox->exclusively(&Sandbox::pause, owner);
    needs.files = fleet_.records.needs_of(SandboxRecord::kKind, record.id).files;
    const Member peer = choose(hosts.all(), needs, hosts.id()).value_or(hosts.self());
    HttpRequest request{"POST", fmt::format("/v1/hosts/{}/sandboxes", peer.id), "",
                        base::to_json_text({{"sandbox_id", record.id}, {"resume", was_running}})};
    request.fields = fmt::format(
        "{}: {}\r\n", kPeerField,
        make_voucher(fleet_.config.key, {peer.id, request.method, request.target}, true));
    const HttpReply reply = co_await fleet_.client.ask(peer.url, request, kMoveLimit);
    if (reply.status != 204) {
      const auto answer = base::Value::parse_json(reply.body, "a peer's reply");
      base::fail(base::ErrorKind::kBusy, "{} did not take it: {}", peer.name,
                 base::printable(answer["error"].string(), 1000));
    }
    co_await fleet_.catch_up();
    co_await fleet_.roaming.reconcile(sandbox);
    co_return peer.name;
  }

  HostState& host_;
  Fleet& fleet_;
  Caller caller_;
};

}  // namespace

Task<std::unique_ptr<FleetHandle>> FleetService::fleet(RequestContext& context,
                                                       std::optional<std::string> host_name) {
  require_operator(context.caller, "use this route");
  co_await catch_up();
  send_to(context, host_name ? host_named(*host_name) : wanted_host(context));
  co_return std::make_unique<FleetAdmin>(host_, fleet_, context.caller);
}

}  // namespace mayfly::agent::fleet
