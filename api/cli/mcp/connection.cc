#include "api/cli/mcp/connection.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/hosting/rpc.h"
#include "api/cli/local_agent.h"
#include "api/cli/network.h"
#include "api/cli/output.h"
#include "api/wire/run_stream.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {

McpConnection::McpConnection(McpPlan plan) : plan_(std::move(plan)), client_(connect_to_agent()) {
  start_stream(plan_.spec, false);
}

void McpConnection::reconnect(bool has_called_before) {
  Client client = connect_to_agent();
  const std::scoped_lock lock(sending_);
  client_ = std::move(client);
  frames_ = {};
  ++stream_;
  // Each of these was asked for once.
  const std::string spec = hosting::with_text_at(plan_.spec, {"accept_changes"}, "");
  start_stream(hosting::with_text_at(spec, {"refresh"}, ""), has_called_before);
}

void McpConnection::start_stream(const std::string& spec, bool has_called_before) {
  client_.start_stream("POST", hosting::kStreamPath, kFramesType);
  send(hosting::Frame::kSpec, spec);
  send(hosting::Frame::kIdentity,
       base::to_json_text({{"secret", secret_}, {"has_called_before", has_called_before}}));
}

void McpConnection::send(hosting::Frame type, std::string_view payload) {
  const std::scoped_lock lock(sending_);
  client_.send_piece(frame_of(type, payload));
}

std::optional<std::string> McpConnection::next_message() {
  while (true) {
    while (const auto frame = frames_.next()) {
      if (frame->type == std::to_underlying(hosting::Frame::kMessage)) {
        return std::string(frame->payload);
      }
      take(*frame);
    }
    const std::string piece = client_.receive_piece();
    if (piece.empty()) {
      return std::nullopt;
    }
    was_accepted_ = true;
    frames_.feed(piece);
  }
}

std::optional<std::string> McpConnection::ask(const std::string& method,
                                              const std::string& params) {
  using Kind = hosting::Message::Kind;
  send(hosting::Frame::kMessage, hosting::Message{Kind::kRequest, "1", method, params}.text());
  while (const auto text = next_message()) {
    const hosting::Message message = hosting::parse_message(*text);
    if (message.kind == Kind::kRequest) {
      send(hosting::Frame::kMessage,
           error_of(message.id, hosting::no_such_method(message.method)).text());
    } else if (message.kind == Kind::kResult) {
      return message.body;
    } else if (is_error_with(message, hosting::Code::kMethodNotFound)) {
      return std::nullopt;
    } else if (message.kind == Kind::kError) {
      base::fail(base::ErrorKind::kGuestFailed, "{} failed: {}", method,
                 base::printable(hosting::string_at(message.body, {"message"}), 64 * base::kKiB));
    }
  }
  base::fail(base::ErrorKind::kSystem, "the agent ended the session before it had answered");
}

std::string McpConnection::initialize() {
  const auto result = ask("initialize", hosting::own_initialize_params());
  if (!result) {
    base::fail(base::ErrorKind::kGuestFailed, "the server does not know initialize");
  }
  return *result;
}

void McpConnection::take(protocol::Frame frame) {
  const auto type = static_cast<hosting::Frame>(frame.type);
  if (type == hosting::Frame::kStderr) {
    // Halves of a control character could otherwise meet on the terminal.
    const std::string text =
        hosting::string_at(hosting::json_string(stderr_.pass(frame.payload)), {});
    std::fputs(base::printable(text, text.size()).c_str(), stderr);
  } else if (type == hosting::Frame::kNotice) {
    show_message(base::printable(frame.payload, frame.payload.size()));
  } else if (type == hosting::Frame::kDenial) {
    const auto denial = base::Value::parse_json(frame.payload, "a denial");
    if (const std::string& destination = denial["destination"].string();
        denied_.size() < base::kKiB && denied_.insert(destination).second) {
      show_message(denial_line({destination, denial["reason"].string()}, denial["flag"].string()));
    }
  } else if (type == hosting::Frame::kFileJob) {
    file_jobs_.post(std::bind_front(&McpConnection::report_file_job, this,
                                    base::Value::parse_json(frame.payload, "a file job"), stream_));
  }
}

void McpConnection::report_file_job(const base::Value& job, std::uint64_t stream) {
  base::Json report = {{"number", job.json().value("number", base::Json())}};
  try {
    report["notes"] = do_file_job(job["job"].string(), job["sandbox"].string());
  } catch (const std::exception& error) {
    report["error"] = error.what();
  }
  const std::scoped_lock lock(sending_);
  if (report["number"] != 0 && stream == stream_) {
    send(hosting::Frame::kFileJob, base::to_json_text(report));
  }
}

std::string McpConnection::do_file_job(const std::string& job, const std::string& sandbox) {
  if (job == hosting::kForget) {
    mirrors_.erase(sandbox);
    return "";
  }
  SandboxFiles guest(connect_to_agent(), sandbox);
  if (job == hosting::kPutFiles) {
    for (const Upload& upload : plan_.uploads) {
      const mode_t mode = ::access(upload.local.c_str(), X_OK) == 0 ? 0755 : 0644;
      guest.write(upload.guest, {mode}, base::open_file(upload.local).get(), upload.local.string());
    }
    return "";
  }
  std::vector<Mirror>& mirrors = mirrors_[sandbox];
  while (mirrors.size() < plan_.shares.size()) {
    mirrors.emplace_back(plan_.shares[mirrors.size()]);
  }
  std::string notes;
  for (Mirror& mirror : mirrors) {
    job == hosting::kSyncOut ? mirror.sync_out(guest) : mirror.sync_in(guest);
    notes += mirror.take_notes();
  }
  if (!notes.empty()) {
    show_message(base::trim(notes));
  }
  return notes;
}

}  // namespace mayfly::api::cli
