#include "api/mcp/built_in_server.h"

#include <nlohmann/json.hpp>

#include "agent/guest/buffered_input.h"
#include "agent/hosting/hosting.h"
#include "api/server/request.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr std::chrono::seconds kProgressInterval{2};
/// A cancelled cell takes up to this long to end in the guest.
constexpr std::chrono::seconds kInterruptLimit{5};
constexpr std::chrono::milliseconds kBusyInterval{100};
/// Holds the id of a session's interpreter, for the next agent.
constexpr const char* kInterpreterLabel = "mcp_interpreter";

Task<SandboxLease> new_sandbox_with_shares(SessionContextRef context) {
  agent::NewSandbox wanted{.env = context->spec().env, .network = context->spec().network};
  SandboxLease sandbox = co_await context->create(std::move(wanted));
  co_await context->sync_in(*sandbox);
  co_return sandbox;
}

Task<std::string> next_chunk(std::string_view& bytes) {
  std::string chunk(bytes.substr(0, protocol::kChunkSize));
  bytes.remove_prefix(chunk.size());
  co_return chunk;
}

/// A sandbox in which the tools work, for a session or for one call with shared folders.
class ToolSandbox {
 public:
  static Task<std::shared_ptr<ToolSandbox>> open(SessionContextRef context) {
    const MakeSandbox make = std::bind_front(new_sandbox_with_shares, context);
    Task<SandboxLease> making = context->spec().isolation == Isolation::kCall
                                    ? context->fork_original(make)
                                    : context->lease_session_sandbox();
    const auto tools = std::make_shared<ToolSandbox>();
    tools->context_ = context;
    tools->sandbox_ = co_await std::move(making);
    tools->use_ = co_await tools->sandbox_->keep_running();
    tools->interpreter_ = label_in(tools->sandbox_->record(), kInterpreterLabel);
    co_return tools;
  }

  bool has_ended() const {
    return sandbox_->status() == agent::SandboxStatus::kFailed ||
           sandbox_->status() == agent::SandboxStatus::kDeleted;
  }

  Task<> run(const RunRequest& request, ToolResult& result) {
    using protocol::guest::Language;
    result.add_note(co_await context_->sync_in(*sandbox_));
    for (const agent::InputFile& file : request.files) {
      co_await put(file.path, file.content);
    }
    const agent::Call& call = request.call;
    if (call.run.language == Language::kPython) {
      co_await run_python(call, result);
    } else {
      const bool is_node = call.run.language == Language::kNode;
      protocol::guest::Exec exec{.command = is_node ? "node -" : call.code,
                                 .timeout = call.run.timeout,
                                 .wants_artifacts = true};
      agent::BufferedInput input(is_node ? std::string_view(call.code) : "");
      const agent::Output output = std::bind_front(&ToolResult::add, &result);
      co_await sandbox_->exec(std::move(exec), input, output);
    }
    result.add_note(co_await context_->sync_out(*sandbox_));
  }

  /// Returns a part of a text, or else the whole file as an image or a link.
  Task<std::string> read_file(const FileRequest& request, const std::string& note,
                              ToolResult& result) {
    co_await context_->sync_in(*sandbox_);
    const agent::FilePart part =
        co_await sandbox_->read_file_part(request.path, request.offset, request.length);
    if (!part.bytes.contains('\0') && (request.offset > 0 || image_type_of(part.bytes).empty())) {
      co_return file_part_result(part.bytes, request.offset, part.file_size, note);
    }
    agent::Event start = protocol::guest::File{request.path};
    co_await result.add(std::move(start));
    const agent::Sink sink = [&](std::string bytes) {
      return result.add(protocol::guest::Data{std::move(bytes)});
    };
    co_await sandbox_->read_file(request.path, sink);
    co_return co_await result.finish_read();
  }

  Task<std::string> write_file(std::string path, std::string_view content) {
    co_await context_->sync_in(*sandbox_);
    co_await put(path, content);
    const std::string notes = co_await context_->sync_out(*sandbox_);
    co_return fmt::format("Wrote {} bytes to {}\n{}", content.size(), path, notes);
  }

  Task<std::string> list_files(std::string path) {
    co_await context_->sync_in(*sandbox_);
    const protocol::guest::List list{path};
    const std::vector<agent::Entry> entries = co_await sandbox_->list_folder(list);
    ClippedOutput lines(ToolResult::kMaxCharacters);
    for (const agent::Entry& entry : entries) {
      lines.append(entry.is_folder ? entry.name + "/\n"
                                   : fmt::format("{} ({} bytes)\n", entry.name, entry.size));
    }
    co_return entries.empty() ? "[the folder is empty]" : lines.text();
  }

 private:
  Task<> run_python(const agent::Call& call, ToolResult& result) {
    const agent::AsyncMutex::Lock lock = co_await cells_.lock();
    if (interpreter_.empty()) {
      interpreter_ = co_await sandbox_->open_session(agent::Strings());
      if (context_->spec().isolation != Isolation::kCall) {
        agent::Strings label = {{kInterpreterLabel, interpreter_}};
        co_await sandbox_->add_labels(std::move(label));
      }
    }
    const protocol::guest::Cell cell{.session = interpreter_,
                                     .code = call.code,
                                     .timeout = call.run.timeout,
                                     .wants_artifacts = true};
    const agent::Output output = [&](agent::Event event) {
      const auto* outcome = std::get_if<agent::Outcome>(&event);
      if (outcome != nullptr && outcome->error.starts_with("the session has ended")) {
        interpreter_.clear();
        result.add_note("Python has ended, and its variables are gone.\n");
      }
      return result.add(std::move(event));
    };
    for (const auto give_up = agent::Clock::now() + kInterruptLimit;;) {
      agent::BufferedInput input;
      const agent::Failure failure =
          co_await agent::failure_of(sandbox_->run_cell(cell, input, output));
      if (failure && failure->kind() == base::ErrorKind::kNotFound) {
        interpreter_.clear();
        base::fail(failure->kind(), "Python has ended, and its variables are gone. Try again");
      }
      if (!failure || failure->kind() != base::ErrorKind::kConflict || has_ended() ||
          agent::Clock::now() > give_up) {
        agent::rethrow(failure);
        break;
      }
      co_await agent::sleep_for(kBusyInterval);
    }
  }

  Task<> put(std::string path, std::string_view content) {
    const protocol::guest::Put request{std::move(path)};
    const agent::Source source = [&] { return next_chunk(content); };
    co_await sandbox_->write_file(request, content.size(), source);
  }

  SessionContextRef context_;
  SandboxLease sandbox_;
  /// Keeps the sandbox from expiring.
  std::shared_ptr<void> use_;

  /// Empty until the first cell, and after the interpreter has died.
  std::string interpreter_;
  agent::AsyncMutex cells_;
};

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
    RunRequest request = read_run_arguments(tool, arguments, spec, context_->config().limits);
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
    const FileRequest request = read_file_arguments(tool, arguments);
    const std::shared_ptr<ToolSandbox> sandbox = co_await open_sandbox();
    if (tool == "read_file") {
      co_return co_await sandbox->read_file(request, note, result);
    }
    Task<std::string> work = tool == "write_file"
                                 ? sandbox->write_file(request.path, request.content)
                                 : sandbox->list_files(request.path);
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
