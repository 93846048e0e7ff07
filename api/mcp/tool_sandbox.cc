#include "api/mcp/tool_sandbox.h"

#include <nlohmann/json.hpp>

#include "agent/guest/guest_files.h"
#include "agent/sandbox/commands.h"
#include "api/mcp/session_sandbox.h"
#include "api/server/json_call.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

/// A cancelled cell takes up to this long to end in the guest.
constexpr std::chrono::seconds kInterruptLimit{5};
constexpr std::chrono::milliseconds kBusyInterval{100};
/// Holds the id of a session's interpreter, for the next agent.
constexpr const char* kInterpreterLabel = "mcp_interpreter";

Task<SandboxLease> new_sandbox_with_shares(std::shared_ptr<SessionContext> context) {
  const Spec& spec = context->spec();
  agent::NewSandbox wanted{
      .template_name = spec.template_name, .env = spec.env, .network = spec.network};
  SandboxLease sandbox = co_await context->create(std::move(wanted));
  co_await context->sync_in(*sandbox);
  co_return sandbox;
}

Task<std::string> next_chunk(std::string_view& bytes) {
  std::string chunk(bytes.substr(0, protocol::kChunkSize));
  bytes.remove_prefix(chunk.size());
  co_return chunk;
}

}  // namespace

Task<std::shared_ptr<ToolSandbox>> ToolSandbox::open(std::shared_ptr<SessionContext> context) {
  const SessionContext::Make make = std::bind_front(new_sandbox_with_shares, context);
  Task<SandboxLease> making = context->spec().isolation == Isolation::kCall
                                  ? context->copy_of_original(make)
                                  : lease_session_sandbox(context);
  SandboxLease sandbox = co_await std::move(making);
  agent::Sandbox::Use use = co_await sandbox->use(context->owner());
  co_return std::make_shared<ToolSandbox>(context, std::move(sandbox), std::move(use));
}

ToolSandbox::ToolSandbox(std::shared_ptr<SessionContext> context, SandboxLease sandbox,
                         agent::Sandbox::Use use)
    : context_(std::move(context)), sandbox_(std::move(sandbox)), use_(std::move(use)) {
  const agent::Strings& labels = sandbox_->record().metadata;
  if (const auto found = labels.find(kInterpreterLabel); found != labels.end()) {
    interpreter_ = found->second;
  }
}

bool ToolSandbox::has_ended() const {
  return sandbox_->status() == agent::SandboxStatus::kFailed ||
         sandbox_->status() == agent::SandboxStatus::kDeleted;
}

Task<> ToolSandbox::run(const RunRequest& request, ToolResult& result) {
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
    co_await agent::run_command(context_->services(), context_->owner(), *sandbox_, std::move(exec),
                                input, output);
  }
  result.add_note(co_await context_->sync_out(*sandbox_));
}

Task<std::string> ToolSandbox::read_file(std::string path, std::uint64_t offset, std::size_t length,
                                         std::string note, ToolResult& result) {
  const agent::Sandbox::Use use = co_await reach("file.read", path);
  const agent::FilePart part =
      co_await agent::read_guest_file_part(*use.vm(), path, offset, length);
  if (!part.bytes.contains('\0') && (offset > 0 || image_type_of(part.bytes).empty())) {
    co_return file_part_result(part.bytes, offset, part.file_size, note);
  }
  agent::Event start = protocol::guest::File{path};
  co_await result.add(std::move(start));
  const agent::Sink sink = [&](std::string bytes) {
    return result.add(protocol::guest::Data{std::move(bytes)});
  };
  co_await agent::read_guest_file(*use.vm(), path, sink);
  co_return co_await result.finish_read();
}

Task<std::string> ToolSandbox::write_file(std::string path, std::string_view content) {
  co_await reach("file.write", path);
  co_await put(path, content);
  const std::string notes = co_await context_->sync_out(*sandbox_);
  co_return fmt::format("Wrote {} bytes to {}\n{}", content.size(), path, notes);
}

Task<std::string> ToolSandbox::list_files(std::string path) {
  const agent::Sandbox::Use use = co_await reach("", path);
  const protocol::guest::List list{path};
  const std::vector<agent::Entry> entries = co_await agent::list_guest_folder(*use.vm(), list);
  ClippedOutput lines(ToolResult::kMaxCharacters);
  for (const agent::Entry& entry : entries) {
    lines.append(entry.is_folder ? entry.name + "/\n"
                                 : fmt::format("{} ({} bytes)\n", entry.name, entry.size));
  }
  co_return entries.empty() ? "[the folder is empty]" : lines.text();
}

Task<> ToolSandbox::run_python(const agent::Call& call, ToolResult& result) {
  const agent::AsyncMutex::Lock lock = co_await cells_.lock();
  if (interpreter_.empty()) {
    co_await open_interpreter();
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
    const agent::Failure failure = co_await agent::failure_of(
        agent::run_cell(context_->services(), context_->owner(), *sandbox_, cell, input, output));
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

Task<> ToolSandbox::open_interpreter() {
  interpreter_ = co_await agent::open_session(context_->services(), context_->owner(), *sandbox_,
                                              agent::Strings());
  if (context_->spec().isolation == Isolation::kCall) {
    co_return;
  }
  const agent::Sandbox::Amendment label = [id = interpreter_](agent::SandboxRecord& record,
                                                              base::Json&) {
    record.metadata[kInterpreterLabel] = id;
  };
  co_await sandbox_->amend(context_->owner(), "sandbox.update", label);
}

Task<> ToolSandbox::put(std::string path, std::string_view content) {
  const agent::Sandbox::Use use = co_await sandbox_->use(context_->owner());
  const protocol::guest::Put request{std::move(path)};
  const agent::Source source = [&] { return next_chunk(content); };
  co_await agent::write_guest_file(*use.vm(), request, source);
}

/// `action`, unless it is empty, goes on record.
Task<agent::Sandbox::Use> ToolSandbox::reach(std::string_view action, const std::string& path) {
  co_await context_->sync_in(*sandbox_);
  if (!action.empty()) {
    base::Json details = sandbox_->audit_details();
    details["path"] = path;
    context_->services().audit.record(context_->owner(), action, details);
  }
  co_return co_await sandbox_->use(context_->owner());
}

}  // namespace mayfly::api::mcp
