#include "api/mcp/built_in_server.h"

#include <nlohmann/json.hpp>

#include "agent/guest/buffered_input.h"
#include "agent/hosting/handshake.h"
#include "agent/hosting/hosting.h"
#include "agent/hosting/session_sandbox.h"
#include "agent/net/base64.h"
#include "agent/sandbox/fields.h"
#include "api/mcp/tool_list.h"
#include "api/mcp/tool_sandbox.h"
#include "api/server/request.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr std::chrono::seconds kProgressInterval{2};

std::string read_base64(const base::Value& value) {
  auto bytes = agent::from_base64(value.string());
  if (!bytes) {
    value.reject("must be in base64");
  }
  return *std::move(bytes);
}

std::string read_path(const base::Value& value) {
  if (!agent::is_path(value.string())) {
    value.reject("must be a path");
  }
  return value.string();
}

std::optional<std::uint64_t> read_count(const base::Value& arguments, std::string_view name,
                                        std::uint64_t least) {
  return arguments.find(name).transform(
      [&](const base::Value& value) { return value.integer(least); });
}

RunRequest read_run(std::string_view tool, const base::Value& arguments, const Spec& spec,
                    const agent::Limits& limits) {
  RunRequest request{
      .call = {.template_name = spec.template_name,
               .run = {.env = spec.env, .timeout = agent::read_timeout(arguments, limits)},
               .network = spec.network}};
  if (tool == "run_shell") {
    arguments.allow_only({"command", "timeout_seconds"});
    request.call.code = arguments["command"].string();
    request.call.run.language = protocol::guest::Language::kShell;
    return request;
  }
  arguments.allow_only({"code", "language", "timeout_seconds", "files"});
  request.call.code = arguments["code"].string();
  if (const auto language = arguments.find("language")) {
    request.call.run.language = language_named(language->string());
  }
  if (const auto files = arguments.find("files")) {
    for (const auto& [path, value] : files->members()) {
      check_guest_path(path);
      request.files.push_back(
          {path, value.json().is_object() ? read_base64(value["base64"]) : value.string()});
    }
  }
  return request;
}

/// It also keeps clients from giving up, if they count their time from the last report.
Task<> report_progress(std::string token, const std::string& status, Outbox& related) {
  for (auto passed = kProgressInterval;; passed += kProgressInterval) {
    co_await agent::sleep_for(kProgressInterval);
    if (!token.empty()) {
      related.offer(
          notification_of("notifications/progress",
                          fmt::format(R"({{"progressToken":{},"progress":{},"message":{}}})", token,
                                      passed.count(), json_string(status))));
    }
  }
}

Task<> show_status(std::shared_ptr<Client> client, std::shared_ptr<std::string> status,
                   std::string line) {
  client->show_notice(line);
  *status = std::move(line);
  co_return;
}

/// So that the first call need not wait for all of it. If it fails, that call will say why.
Task<> prepare_template(agent::SandboxService& service, std::string name,
                        std::shared_ptr<Client> client, std::shared_ptr<std::string> status) {
  agent::RequestContext request{.caller = client->caller};
  const agent::TemplatesHandle templates = service.local(request).templates();
  const agent::Progress progress = std::bind_front(show_status, client, status);
  co_await templates.prepare(name, progress);
  *status = "running";
}

class BuiltInServer : public Server {
 public:
  BuiltInServer(SessionContextRef context, FileLinks& links)
      : context_(std::move(context)), links_(links) {
    context_->hosting().background.start(prepare_template(
        context_->service(), context_->spec().template_name, context_->client(), status_));
  }

  Task<Message> answer(Message request, Outbox& related) override {
    if (std::optional<Message> handshake = answer_handshake(request)) {
      receive(request);
      co_return *std::move(handshake);
    }
    const std::string claim = claimed_revision(request);
    std::string result;
    if (request.method == "tools/list") {
      result = list_built_in_tools(*context_);
    } else if (request.method == "tools/call") {
      const std::string token(text_at(request.body, {"_meta", "progressToken"}));
      const std::string revision = claim.empty() ? revision_ : claim;
      co_await agent::first_of(agent::into(result, call(request.body, revision)),
                               report_progress(token, *status_, related));
    } else {
      throw no_such_method(request.method);
    }
    co_return result_of("",
                        claim.empty() ? result : as_modern(result, request.method == "tools/list"));
  }

  /// `mayfly mcp` answers the handshake itself, and passes it on as a notification.
  void receive(Message message) override {
    if (message.method == "initialize") {
      revision_ = negotiated_revision(message.body);
    }
  }

 private:
  bool is_session() const { return context_->spec().isolation == Isolation::kSession; }

  /// A call that fails is a result too, so that the model hears why.
  Task<std::string> call(std::string_view params, std::string_view revision) {
    const std::string tool = string_at(params, {"name"});
    const bool runs = tool == "run_code" || tool == "run_shell";
    if (!runs &&
        !(is_session() && (tool == "read_file" || tool == "write_file" || tool == "list_files"))) {
      throw no_such_tool(tool);
    }
    const std::string_view given = text_at(params, {"arguments"});
    // Whichever tool is called first has to say it, even if that fails.
    const std::string note = forget_ended_vm();
    try {
      const auto held = context_->service().reserve_memory(context_->owner(),
                                                           params.size() + ToolResult::kHeldBytes);
      const auto arguments = base::Value::parse_json(
          given.empty() || given == "null" ? "{}" : given, "\"arguments\"", kMaxRequestValues);
      ToolResult result(links_, *context_->client(), revision);
      result.add_note(note);
      Task<std::string> work =
          runs ? run(tool, arguments, result) : use_files(tool, arguments, note, result);
      co_return co_await std::move(work);
    } catch (const base::Error& error) {
      co_return text_result(note + error.what(), true);
    }
  }

  Task<std::string> run(std::string_view tool, const base::Value& arguments, ToolResult& result) {
    const Spec& spec = context_->spec();
    RunRequest request = read_run(tool, arguments, spec, context_->config().limits);
    if (is_session() || !spec.shares.empty()) {
      const std::shared_ptr<ToolSandbox> sandbox = co_await open_sandbox();
      co_await sandbox->run(request, result);
    } else {
      agent::BufferedInput input("", request.files);
      const agent::Output output = std::bind_front(&ToolResult::add, &result);
      const agent::CallsHandle calls = context_->service().calls(context_->request());
      co_await calls.run(std::move(request.call), input, output);
    }
    co_return co_await result.finish_run();
  }

  Task<std::string> use_files(std::string_view tool, const base::Value& arguments,
                              const std::string& note, ToolResult& result) {
    std::string content;
    std::uint64_t offset = 0;
    std::uint64_t length = kMaxResultBytes;
    if (tool == "write_file") {
      arguments.allow_only({"path", "content", "encoding"});
      const base::Value value = arguments["content"];
      content = agent::wants_base64(arguments) ? read_base64(value) : value.string();
    } else if (tool == "read_file") {
      arguments.allow_only({"path", "offset", "length"});
      offset = read_count(arguments, "offset", 0).value_or(0);
      length = std::min(length, read_count(arguments, "length", 1).value_or(length));
    } else {
      arguments.allow_only({"path"});
    }
    const bool is_default = tool == "list_files" && !arguments.find("path");
    const std::string path = is_default ? "." : read_path(arguments["path"]);
    const std::shared_ptr<ToolSandbox> sandbox = co_await open_sandbox();
    if (tool == "read_file") {
      co_return co_await sandbox->read_file(path, offset, length, note, result);
    }
    Task<std::string> work =
        tool == "write_file" ? sandbox->write_file(path, content) : sandbox->list_files(path);
    const std::string text = co_await std::move(work);
    co_return text_result(note + text, false);
  }

  /// Returns a note for the model if the session's VM has been lost since the last call.
  std::string forget_ended_vm() {
    const Client& client = *context_->client();
    const auto known = sandbox_.peek();
    const bool is_first_call = !std::exchange(has_been_called_, true);
    if (known && known->has_ended()) {
      sandbox_.reset();
    } else if (!(is_first_call && is_session() && client.has_called_before)) {
      return "";
    }
    const auto kept = find_session_sandbox(context_->hosting(), context_->owner(), client.secret);
    if (kept && kept->status() != agent::SandboxStatus::kFailed) {
      return "";
    }
    if (kept && kept->record().last_save) {
      return fmt::format("The VM has failed, and is back as it was at {}. Later work is gone.\n",
                         base::time_text(kept->record().last_save->at));
    }
    return "The last VM has ended, so this is a new one, without its files.\n";
  }

  Task<std::shared_ptr<ToolSandbox>> open_sandbox() {
    if (!is_session()) {
      return ToolSandbox::open(context_);
    }
    return sandbox_.get(context_->hosting().background,
                        std::bind_front(ToolSandbox::open, context_));
  }

  SessionContextRef context_;
  FileLinks& links_;
  std::shared_ptr<std::string> status_ = std::make_shared<std::string>("running");
  std::string revision_{kHandshakeRevisions.front()};
  SharedTask<ToolSandbox> sandbox_;
  bool has_been_called_ = false;
};

}  // namespace

std::unique_ptr<Server> make_built_in_server(SessionContextRef context, FileLinks& links) {
  return std::make_unique<BuiltInServer>(std::move(context), links);
}

}  // namespace mayfly::api::mcp
