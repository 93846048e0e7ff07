#include "api/mcp/starting.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/digest.h"
#include "agent/sandboxes/commands.h"
#include "api/http/json_call.h"
#include "api/mcp/last_words.h"
#include "api/mcp/launch.h"

namespace mayfly::api::mcp {
namespace {

using protocol::guest::Parking;
using SupplierRef = std::shared_ptr<Supplier>;

/// Loading a server takes longer than most requests do.
constexpr int kTimeoutsToStart = 5;

/// Keeps stdin open.
class Silence : public agent::Input {
 public:
  Task<std::optional<protocol::guest::Message>> next_file_part() override {
    co_return std::nullopt;
  }
  Task<protocol::guest::Message> next_input() override {
    co_await agent::until_cancelled();
    co_return protocol::guest::StdinEnd();
  }
};

std::string short_digest(const base::Json& json) {
  return agent::sha256(base::to_json_text(json)).substr(0, 32);
}

/// Each is a script of its own, so that any one's failure is the set-up's.
std::vector<std::string> setup_steps(const Spec& spec) {
  const bool shares_root_home = std::ranges::any_of(
      spec.shares, [](const Share& share) { return share.path.starts_with("/root"); });
  std::vector<std::string> steps = {spec.setup, plan_launch(spec.command).setup,
                                    shares_root_home ? "chmod go+rx /root" : ""};
  std::erase(steps, "");
  return steps;
}

std::string setup_purpose(const Spec& spec) {
  const auto own = base::Json::array({spec.template_name, setup_steps(spec), spec.files_digest});
  return "mcp-setup " + short_digest(spec.name.empty() ? own : base::Json(spec.name));
}

/// Both streams are for the user: nothing on stdout can be a message yet.
Task<> run_step(Supplier& supplier, agent::Sandbox& sandbox, protocol::guest::Exec exec) {
  const bool is_start = exec.parking == Parking::kPark;
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(exec.timeout).count();
  LastWords words;
  agent::Outcome outcome;
  const auto take = [&](const agent::Event& event) {
    const auto* out = std::get_if<protocol::guest::Stdout>(&event);
    const auto* err = std::get_if<protocol::guest::Stderr>(&event);
    if (out != nullptr || err != nullptr) {
      words.append(out != nullptr ? out->bytes : err->bytes);
      supplier.client()->show_stderr(out != nullptr ? out->bytes : err->bytes);
    } else if (const auto* last = std::get_if<agent::Outcome>(&event)) {
      outcome = *last;
    }
  };
  const agent::Output output = agent::at_once(take);
  Silence open;
  http::JsonInput closed;
  agent::Input& input = is_start ? static_cast<agent::Input&>(open) : closed;
  co_await agent::run_command(supplier.services(), supplier.owner(), sandbox, std::move(exec),
                              input, output);
  for (const agent::egress::Denial& denial : outcome.denied) {
    supplier.client()->show_denial(denial, is_start ? "--allow" : "--setup-allow");
  }
  if (outcome.exit_code != 0 || !outcome.error.empty()) {
    const std::string how = outcome.timed_out ? fmt::format("was still at it after {} s", seconds)
                                              : fmt::format("exited with {}", outcome.exit_code);
    const std::string what = is_start ? "did not get as far as reading its stdin: it " + how
                                      : "could not be set up: a step " + how;
    base::fail(base::ErrorKind::kGuestFailed, "{}", words.explain(what, outcome.denied));
  }
}

Task<Lease> set_up(SupplierRef supplier) {
  const Spec& spec = supplier->spec();
  const std::vector<std::string> steps = setup_steps(spec);
  agent::NewSandbox wanted{.template_name = spec.template_name};
  const bool needs_network = !spec.setup.empty() || !plan_launch(spec.command).setup.empty();
  wanted.reach.policy = needs_network ? spec.setup_policy : agent::egress::Policy();
  if (spec.name.empty() && wanted.reach.policy->allows_anything()) {
    wanted.reach.check(supplier->client()->caller());
  }
  Lease sandbox = co_await supplier->create(std::move(wanted));
  supplier->client()->show_notice(
      fmt::format("setting the server up, once, in the sandbox {}", sandbox->record().id));
  if (!spec.files_digest.empty()) {
    co_await supplier->client()->chore(kPutFiles, sandbox->record().id);
  }
  for (const std::string& step : steps) {
    protocol::guest::Exec exec{.command = step,
                               .timeout = supplier->services().config.limits.max_timeout};
    co_await run_step(*supplier, *sandbox, std::move(exec));
  }
  // Whoever starts from its snapshot would inherit the policy.
  co_await sandbox->set_policy(supplier->owner(), agent::egress::Policy());
  co_return sandbox;
}

/// A template that has been built again outdates what was made from it.
std::string build_of(Supplier& supplier) {
  const agent::OwnTemplate* own = supplier.own_template();
  return own != nullptr ? own->stack.digest : "";
}

/// Nothing if there is nothing to set up.
Task<std::optional<std::string>> setup_snapshot(SupplierRef supplier) {
  const Spec& spec = supplier->spec();
  if (setup_steps(spec).empty() && spec.files_digest.empty()) {
    co_return std::nullopt;
  }
  std::string version =
      short_digest(base::Json::array({spec.template_name, build_of(*supplier), setup_steps(spec),
                                      to_json(spec.setup_policy), spec.files_digest}));
  Supplier::Make make = std::bind_front(set_up, supplier);
  co_return co_await supplier->snapshot_for(setup_purpose(spec), std::move(version),
                                            std::move(make));
}

/// The policy is always stated, since the agent's default is not for strangers.
agent::NewSandbox wanted_for_running(const Spec& spec, std::optional<std::string> from_snapshot) {
  agent::NewSandbox wanted{.template_name = spec.template_name,
                           .from_snapshot = std::move(from_snapshot),
                           .reach = spec.reach};
  wanted.reach.policy = spec.reach.policy.value_or(agent::egress::Policy());
  return wanted;
}

Task<Lease> start_afresh(SupplierRef supplier, std::optional<std::string> setup) {
  const Spec& spec = supplier->spec();
  agent::NewSandbox wanted = wanted_for_running(spec, std::move(setup));
  wanted.env = spec.env;
  wanted.writable = spec.writable;
  wanted.writable->emplace_back("/tmp");
  for (const Share& share : spec.shares) {
    if (share.is_writable) {
      wanted.writable->push_back(share.path);
    }
  }
  Lease sandbox = co_await supplier->create(std::move(wanted));
  co_await supplier->bring_in(*sandbox);
  protocol::guest::Exec exec{.command = plan_launch(spec.command).start,
                             .timeout = kTimeoutsToStart * spec.timeout,
                             .parking = Parking::kPark};
  co_await run_step(*supplier, *sandbox, std::move(exec));
  co_return sandbox;
}

}  // namespace

std::string fingerprint_of(const Spec& spec) {
  return short_digest(base::Json::array(
      {spec.name, spec.template_name, spec.command, spec.setup, spec.env, spec.writable,
       to_json(spec.reach.policy.value_or(agent::egress::Policy())),
       describe(spec.reach.secrets)}));
}

Task<Lease> parked_server(SupplierRef supplier) {
  const Spec& spec = supplier->spec();
  const std::optional<std::string> setup = co_await setup_snapshot(supplier);
  Supplier::Make start = std::bind_front(start_afresh, supplier, setup);
  // A server may hold a shared file open from its start, so such a one is not kept for later.
  if (!spec.snapshot || (!spec.shares.empty() && spec.isolation != Isolation::kCall)) {
    co_return co_await start();
  }
  if (!spec.shares.empty()) {
    co_return co_await supplier->copy_of_original(std::move(start));
  }
  std::string purpose =
      "mcp-server " + (spec.name.empty() ? fingerprint_of(spec) : short_digest(spec.name));
  std::string version = short_digest(fingerprint_of(spec) + setup.value_or(build_of(*supplier)));
  std::string started =
      co_await supplier->snapshot_for(std::move(purpose), std::move(version), std::move(start));
  co_return co_await supplier->create(wanted_for_running(spec, std::move(started)));
}

Task<> discard_setup(SupplierRef supplier) {
  co_await supplier->drop_snapshots_for(setup_purpose(supplier->spec()));
  co_await supplier->drop_snapshots_for("mcp-server " + fingerprint_of(supplier->spec()));
}

}  // namespace mayfly::api::mcp
