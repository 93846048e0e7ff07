#include "api/http/sandbox_routes.h"

#include <nlohmann/json.hpp>

#include "api/server/events.h"
#include "api/server/routing.h"
#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using base::ErrorKind;

/// What PandaStack's Node client asks for when it is given no name.
constexpr std::string_view kForeignDefault = "ubuntu-24.04";
constexpr std::string_view kLabelPrefix = "metadata.";
constexpr std::size_t kMaxLineBytes = 16 * base::kKiB;

bool passes(const agent::Sandbox& sandbox, const std::string& name, const std::string& value) {
  if (name == "status") {
    return name_of(sandbox.status()) == base::fold(value);
  }
  const agent::Strings& labels = sandbox.record().metadata;
  const auto label = labels.find(name.substr(kLabelPrefix.size()));
  return label != labels.end() && label->second == value;
}

void check_filter(const std::string& name, const std::string& value) {
  if (name != "status" && !name.starts_with(kLabelPrefix)) {
    base::fail(ErrorKind::kInvalid, "\"{}\" is not a filter. Use status, tenant or metadata.KEY",
               base::printable(name));
  }
  if (name == "status" &&
      !std::set<std::string>{"running", "paused", "failed"}.contains(base::fold(value))) {
    base::fail(ErrorKind::kInvalid, "\"status\" must be running, paused or failed");
  }
}

Task<> reply_lifecycle(Request& request, const agent::Sandbox& sandbox) {
  base::Json json = describe(sandbox.record().lifecycle);
  json["idle_seconds"] = sandbox.idle_time().count();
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

}  // namespace

Task<> post_sandbox(Request& request) {
  std::string text = co_await request.text();
  agent::NewSandbox wanted = read_new_sandbox(co_await request.parse(text));
  const bool is_placed = co_await place_sandbox(request, wanted, std::move(text));
  if (is_placed) {
    co_return;
  }
  if (wanted.from_snapshot) {
    request.snapshot(*wanted.from_snapshot);
  }
  const bool stands_in = wanted.template_name == kForeignDefault && !wanted.from_snapshot &&
                         request.agent.services().tenant_templates.find(
                             request.caller.tenant, wanted.template_name) == nullptr;
  if (stands_in) {
    wanted.template_name = "base";
  }
  const agent::SandboxRef sandbox =
      co_await request.agent.sandboxes().create(request.caller, std::move(wanted));
  base::Json json = describe(*sandbox);
  if (stands_in) {
    json["note"] =
        fmt::format("there is no template {}, so this is base, a Debian", kForeignDefault);
  }
  co_await request.reply(json, 201);
}

Task<> get_sandboxes(Request& request) {
  const auto tenant = request.listed_tenant();
  std::vector<agent::SandboxRef> found = request.agent.sandboxes().list(request.caller, tenant);
  for (const auto& filter : request.query()) {
    if (filter.first == "tenant") {
      continue;
    }
    check_filter(filter.first, filter.second);
    std::erase_if(found, [&](const agent::SandboxRef& each) {
      return !passes(*each, filter.first, filter.second);
    });
  }
  base::Json list = base::Json::array();
  for (const agent::SandboxRef& sandbox : found) {
    list.push_back(describe(*sandbox));
  }
  return request.reply(list);
}

Task<> get_sandbox(Request& request) { return request.reply(describe(*request.sandbox())); }

Task<> delete_sandbox(Request& request) {
  const agent::SandboxRef sandbox = request.sandbox();
  co_await sandbox->remove(request.caller, "a client asked for that");
  co_await request.reply_no_content();
}

Task<> post_pause(Request& request) {
  const agent::SandboxRef sandbox = request.sandbox();
  co_await request.no_fields();
  co_await sandbox->pause(request.caller);
  co_await request.reply(describe(*sandbox));
}

Task<> post_resume(Request& request) {
  const agent::SandboxRef sandbox = request.sandbox();
  co_await request.no_fields();
  const std::optional<std::string> failure = co_await sandbox->resume(request.caller);
  base::Json json = describe(*sandbox);
  if (failure) {
    json["note"] = fmt::format(
        "the sandbox is back at its last save, of {}, and what it did since is lost. It had "
        "failed: {}",
        base::time_text(sandbox->record().last_save->at), *failure);
  }
  co_await request.reply(json);
}

Task<> get_lifecycle(Request& request) { return reply_lifecycle(request, *request.sandbox()); }

Task<> patch_lifecycle(Request& request) {
  const agent::SandboxRef sandbox = request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"ttl_seconds", "max_lifetime_seconds", "persistent"});
  const auto change = [&](agent::Lifecycle& lifecycle) { read_lifecycle(body, lifecycle); };
  co_await sandbox->update(request.caller, change);
  co_await reply_lifecycle(request, *sandbox);
}

Task<> get_logs(Request& request) {
  std::shared_ptr<agent::Console> console = request.sandbox()->console();
  if (request.flag("follow")) {
    return stream_events(request, follow(request, std::move(console)));
  }
  std::string text = console->tail();
  std::erase(text, '\r');
  return request.exchange.reply(200, "text/plain; charset=utf-8", std::move(text));
}

}  // namespace mayfly::api::http
