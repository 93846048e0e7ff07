// A sandbox's life and its egress policy.

#include <nlohmann/json.hpp>

#include "agent/async/time_slice.h"
#include "agent/gateway/decision.h"
#include "api/http/handlers.h"
#include "api/server/events.h"
#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

namespace gateway = agent::gateway;
using base::ErrorKind;

/// What PandaStack's Node client asks for when it is given no name.
constexpr std::string_view kForeignDefault = "ubuntu-24.04";
constexpr std::string_view kLabelPrefix = "metadata.";
constexpr std::size_t kMaxLineBytes = 16 * base::kKiB;

void apply_filter(std::vector<agent::SandboxInfo>& sandboxes, const std::string& name,
                  const std::string& value) {
  if (name == "status") {
    const std::string status = base::fold(value);
    if (status != "running" && status != "paused" && status != "failed") {
      base::fail(ErrorKind::kInvalid, "\"status\" must be running, paused or failed");
    }
    std::erase_if(sandboxes, [&](const auto& each) { return name_of(each.status) != status; });
  } else if (name.starts_with(kLabelPrefix)) {
    std::erase_if(sandboxes, [&](const agent::SandboxInfo& each) {
      const auto label = each.record->metadata.find(name.substr(kLabelPrefix.size()));
      return label == each.record->metadata.end() || label->second != value;
    });
  } else if (name != "tenant") {
    base::fail(ErrorKind::kInvalid, "\"{}\" is not a filter. Use status, tenant or metadata.KEY",
               base::printable(name));
  }
}

Task<> reply_lifecycle(Request& request, const agent::SandboxInfo& sandbox) {
  base::Json json = describe(sandbox.record->lifecycle);
  json["idle_seconds"] = sandbox.idle_time.count();
  return request.reply(json);
}

Task<> follow(Request& request, std::shared_ptr<agent::Console> console) {
  co_await open_events(request);
  std::string text;
  std::uint64_t position = 0;
  for (bool more = true; more;) {
    const std::string news = co_await console->read(position);
    more = !news.empty();
    text += news;
    std::erase(text, '\r');
    while (text.contains('\n') || text.size() > (more ? kMaxLineBytes : 0)) {
      const std::string line = text.substr(0, text.find('\n'));
      text.erase(0, line.size() + 1);
      const base::Json data = {{"line", line}};
      co_await send_event(request, "", data);
    }
  }
}

agent::Destination read_destination(const base::Value& body) {
  const auto host = agent::canonical_host(body["host"].string());
  if (!host) {
    body["host"].reject("must be a host's name or an IP address, with no scheme or port");
  }
  agent::Destination destination{.host = *host};
  if (const auto port = body.find("port")) {
    destination.port = port->integer<std::uint16_t>(1);
  }
  return destination;
}

}  // namespace

Task<> post_sandbox(Request& request) {
  // The service checks this too, but only after the body has been read.
  require(request.caller(), agent::Scope::kSandboxes);
  const base::Value body = co_await request.json();
  agent::NewSandbox wanted = read_new_sandbox(body);
  bool is_alias = wanted.template_name == kForeignDefault && !wanted.from_snapshot;
  if (is_alias) {
    const agent::TemplatesHandle templates = co_await request.service.templates(request.context);
    is_alias = !templates.has(wanted.template_name);
  }
  if (is_alias) {
    wanted.template_name = "base";
  }
  const agent::SandboxHandle sandbox =
      co_await request.service.create(request.context, std::move(wanted));
  base::Json json = describe(sandbox.info());
  if (is_alias) {
    json["note"] =
        fmt::format("there is no template {}, so this is base, a Debian", kForeignDefault);
  }
  co_await request.reply(json, 201);
}

Task<> get_sandboxes(Request& request) {
  std::vector<agent::SandboxInfo> found =
      co_await request.service.list(request.context, request.query("tenant"));
  for (const auto& [name, value] : request.query()) {
    apply_filter(found, name, value);
  }
  std::string list = "[";
  agent::TimeSlice slice;
  for (agent::SandboxInfo& each : found) {
    const agent::SandboxInfo sandbox = std::move(each);
    list.append(list.size() > 1 ? "," : "").append(base::to_json_text(describe(sandbox)));
    co_await slice.pause_if_due();
  }
  list += ']';
  co_await request.exchange.reply_json(200, std::move(list));
}

Task<> get_sandbox(Request& request) {
  const agent::SandboxInfo sandbox = co_await request.sandbox_info();
  co_await request.reply(describe(sandbox));
}

Task<> delete_sandbox(Request& request) {
  co_await request.service.remove(request.context, request.ids.at(0), "a client asked for that");
  co_await request.reply_no_content();
}

Task<> post_pause(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  co_await request.no_fields();
  co_await sandbox.pause();
  co_await request.reply(describe(sandbox.info()));
}

Task<> post_resume(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox(agent::Intent::kResume);
  co_await request.no_fields();
  const std::optional<std::string> failure = co_await sandbox.resume();
  base::Json json = describe(sandbox.info());
  if (failure) {
    json["note"] = fmt::format(
        "the sandbox is back at its last save, of {}, and what it did since is lost. It had "
        "failed: {}",
        base::time_text(sandbox.record().last_save->at), *failure);
  }
  co_await request.reply(json);
}

Task<> get_lifecycle(Request& request) {
  const agent::SandboxInfo sandbox = co_await request.sandbox_info();
  co_await reply_lifecycle(request, sandbox);
}

Task<> patch_lifecycle(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"ttl_seconds", "max_lifetime_seconds", "persistent"});
  const auto change = [&](agent::Lifecycle& lifecycle) { read_lifecycle(body, lifecycle); };
  co_await sandbox.update(change);
  co_await reply_lifecycle(request, sandbox.info());
}

Task<> get_logs(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  if (request.flag("follow")) {
    co_await stream_events(request, follow(request, sandbox.console()));
    co_return;
  }
  std::string text = sandbox.console()->tail();
  std::erase(text, '\r');
  co_await request.exchange.reply(200, "text/plain; charset=utf-8", std::move(text));
}

Task<> get_egress(Request& request) {
  const agent::SandboxInfo sandbox = co_await request.sandbox_info();
  co_await request.reply(to_json(sandbox.record->config.policy));
}

Task<> put_egress(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  const gateway::Policy policy = gateway::read_policy(body);
  co_await sandbox.set_policy(policy);
  co_await request.reply(to_json(policy));
}

Task<> post_egress_check(Request& request) {
  const base::Value body = co_await request.json();
  body.allow_only({"egress", "host", "port"});
  const auto policy = body.find("egress").transform(gateway::read_policy);
  const gateway::Decision decision =
      request.service.check_egress(request.context, policy, read_destination(body));
  const base::Json reply = {
      {"allowed", decision.allowed}, {"reason", decision.reason}, {"rule", decision.rule}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
