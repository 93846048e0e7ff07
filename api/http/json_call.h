// The two ends of a call whose request and reply are each one JSON document.
#pragma once

#include <span>
#include <string_view>

#include "agent/sandboxes/call_io.h"
#include "api/http/request.h"
#include "api/http/run_reply.h"
#include "api/http/run_request.h"

namespace mayfly::api::http {

/// What it is given must outlive it.
class JsonInput : public agent::Input {
 public:
  explicit JsonInput(std::string_view stdin_bytes = {},
                     std::span<const RunRequest::File> files = {})
      : files_(files), stdin_(stdin_bytes) {}

  Task<std::optional<protocol::guest::Message>> next_file_part() override;
  Task<protocol::guest::Message> next_input() override;

 private:
  std::span<const RunRequest::File> files_;
  std::string_view content_;
  std::string_view stdin_;
};

/// Adds each event to `reply`, and sends that after the last.
agent::Output gather(Request& request, RunReply& reply);

}  // namespace mayfly::api::http
