#include "api/mcp/tool_sandbox.h"

#include <nlohmann/json.hpp>

#include "agent/guest/buffered_input.h"
#include "agent/hosting/lasting_labels.h"
#include "agent/hosting/session_sandbox.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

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

}  // namespace

Task<std::shared_ptr<ToolSandbox>> ToolSandbox::open(SessionContextRef context) {
  const MakeSandbox make = std::bind_front(new_sandbox_with_shares, context);
  Task<SandboxLease> making = context->spec().isolation == Isolation::kCall
                                  ? context->fork_original(make)
                                  : lease_session_sandbox(context);
  const auto tools = std::make_shared<ToolSandbox>();
  tools->context_ = context;
  tools->sandbox_ = co_await std::move(making);
  tools->use_ = co_await tools->sandbox_->keep_running();
  tools->interpreter_ = label_in(tools->sandbox_->record(), kInterpreterLabel);
  co_return tools;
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
    co_await sandbox_->exec(std::move(exec), input, output);
  }
  result.add_note(co_await context_->sync_out(*sandbox_));
}

Task<std::string> ToolSandbox::read_file(std::string path, std::uint64_t offset, std::size_t length,
                                         std::string note, ToolResult& result) {
  co_await context_->sync_in(*sandbox_);
  const agent::FilePart part = co_await sandbox_->read_file_part(path, offset, length);
  if (!part.bytes.contains('\0') && (offset > 0 || image_type_of(part.bytes).empty())) {
    co_return file_part_result(part.bytes, offset, part.file_size, note);
  }
  agent::Event start = protocol::guest::File{path};
  co_await result.add(std::move(start));
  const agent::Sink sink = [&](std::string bytes) {
    return result.add(protocol::guest::Data{std::move(bytes)});
  };
  co_await sandbox_->read_file(path, sink);
  co_return co_await result.finish_read();
}

Task<std::string> ToolSandbox::write_file(std::string path, std::string_view content) {
  co_await context_->sync_in(*sandbox_);
  co_await put(path, content);
  const std::string notes = co_await context_->sync_out(*sandbox_);
  co_return fmt::format("Wrote {} bytes to {}\n{}", content.size(), path, notes);
}

Task<std::string> ToolSandbox::list_files(std::string path) {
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

Task<> ToolSandbox::open_interpreter() {
  interpreter_ = co_await sandbox_->open_session(agent::Strings());
  if (context_->spec().isolation != Isolation::kCall) {
    agent::Strings label = {{kInterpreterLabel, interpreter_}};
    co_await sandbox_->add_labels(std::move(label));
  }
}

Task<> ToolSandbox::put(std::string path, std::string_view content) {
  const protocol::guest::Put request{std::move(path)};
  const agent::Source source = [&] { return next_chunk(content); };
  co_await sandbox_->write_file(request, content.size(), source);
}

}  // namespace mayfly::api::mcp
