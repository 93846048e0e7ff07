// The body of POST /v1/run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "agent/config/config.h"
#include "agent/guest/buffered_input.h"
#include "base/json.h"

namespace mayfly::api {

struct RunRequest {
  agent::Call call;
  std::vector<agent::InputFile> files;
  std::string stdin_bytes;
  std::size_t max_output_bytes = 0;
  bool output_in_base64 = false;
};

/// Throws kInvalid, naming the field.
RunRequest read_run_request(const base::Value& body, const agent::Limits& limits);

/// The same for the JSON that opens a stream, where code, files and stdin have frames of their own.
agent::Call read_stream_call(const base::Value& body, const agent::Limits& limits);

/// Throws kInvalid for a name that is none of ours.
protocol::guest::Language language_named(std::string_view name);

/// Throws kInvalid for a path that no file can have.
void check_guest_path(std::string_view path);

}  // namespace mayfly::api
