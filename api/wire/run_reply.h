// Gathers a call's events into the JSON reply of POST /v1/run, or of a command or a cell.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/guest/call.h"
#include "api/wire/clipped_output.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::api {

/// A file that would take the reply past this is listed without its data.
inline constexpr std::size_t kMaxInlineArtifactBytes = 32 * base::kMiB;

/// By the ending of its name.
std::string_view mime_type_of(std::string_view path);

class RunReply {
 public:
  /// A command's reply has only the output, and a cell's also its results and its error.
  enum class Form : std::uint8_t { kRun, kCommand, kCell };

  RunReply(std::size_t max_output_bytes, bool output_in_base64, Form form = Form::kRun)
      : form_(form),
        output_in_base64_(output_in_base64),
        stdout_(max_output_bytes),
        stderr_(max_output_bytes) {}

  void add(agent::Event event);

  /// What the cost of json() grows with.
  std::size_t added_bytes() const { return added_bytes_; }

  /// Once the Outcome has been added.
  std::string json(int indent = -1) const;

 private:
  struct Artifact {
    std::string path;
    std::uint64_t size = 0;
    std::optional<std::string> data = "";
  };

  void add_data(const std::string& bytes);

  Form form_;
  bool output_in_base64_;
  ClippedOutput stdout_;
  ClippedOutput stderr_;
  std::vector<protocol::guest::Result> results_;
  std::vector<Artifact> artifacts_;
  std::size_t inline_bytes_ = 0;
  std::size_t added_bytes_ = 0;
  agent::Outcome outcome_;
};

/// The fields of the reply that come from the Outcome, and back.
base::Json outcome_json(const agent::Outcome& outcome);
agent::Outcome read_outcome(const base::Value& json);
std::vector<agent::gateway::Denial> read_denials(const base::Value& json);

}  // namespace mayfly::api
