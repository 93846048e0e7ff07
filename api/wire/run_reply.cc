#include "api/wire/run_reply.h"

#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "base/overloaded.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

namespace guest = protocol::guest;
using std::chrono::microseconds;

double to_ms(std::chrono::nanoseconds duration) {
  return static_cast<double>(std::chrono::round<microseconds>(duration).count()) / 1000;
}

microseconds from_ms(const base::Value& value) {
  return microseconds(std::llround(value.number() * 1000));
}

/// Roughly what an entry of a list adds to a reply, besides its text.
constexpr std::size_t kBytesOfEntry = 64;

}  // namespace

std::string_view mime_type_of(std::string_view path) {
  static const std::map<std::string, std::string_view> kTypes = {
      {"csv", "text/csv"},
      {"gif", "image/gif"},
      {"gz", "application/gzip"},
      {"html", "text/html"},
      {"jpeg", "image/jpeg"},
      {"jpg", "image/jpeg"},
      {"js", "text/javascript"},
      {"json", "application/json"},
      {"log", "text/plain"},
      {"md", "text/markdown"},
      {"parquet", "application/vnd.apache.parquet"},
      {"pdf", "application/pdf"},
      {"png", "image/png"},
      {"py", "text/x-python"},
      {"svg", "image/svg+xml"},
      {"tsv", "text/tab-separated-values"},
      {"txt", "text/plain"},
      {"webp", "image/webp"},
      {"xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"},
      {"xml", "application/xml"},
      {"zip", "application/zip"}};
  const std::size_t dot = path.rfind('.');
  const auto found = kTypes.find(dot == path.npos ? "" : base::fold(path.substr(dot + 1)));
  return found == kTypes.end() ? "application/octet-stream" : found->second;
}

void RunReply::add(agent::Event event) {
  const auto add_output = [&](ClippedOutput& output, const std::string& bytes) {
    added_bytes_ += bytes.size();
    output.append(bytes);
  };
  std::visit(base::Overloaded{
                 [](agent::Status&) {},
                 [&](guest::Stdout& out) { add_output(stdout_, out.bytes); },
                 [&](guest::Stderr& err) { add_output(stderr_, err.bytes); },
                 [&](guest::Result& result) {
                   for (const auto& [type, content] : result.formats) {
                     added_bytes_ += kBytesOfEntry + type.size() + content.size();
                   }
                   results_.push_back(std::move(result));
                 },
                 [&](guest::File& file) {
                   added_bytes_ += kBytesOfEntry + file.path.size();
                   artifacts_.push_back({std::move(file.path)});
                 },
                 [&](guest::Data& data) { add_data(data.bytes); },
                 [&](agent::Outcome& outcome) { outcome_ = std::move(outcome); },
             },
             event);
}

void RunReply::add_data(const std::string& bytes) {
  Artifact& artifact = artifacts_.at(artifacts_.size() - 1);
  added_bytes_ += bytes.size();
  artifact.size += bytes.size();
  if (artifact.data && inline_bytes_ + bytes.size() > kMaxInlineArtifactBytes) {
    inline_bytes_ -= artifact.data->size();
    artifact.data.reset();
  }
  if (artifact.data) {
    inline_bytes_ += bytes.size();
    *artifact.data += bytes;
  }
}

std::string RunReply::json(int indent) const {
  base::Json reply = outcome_json(outcome_);
  bool truncated = outcome_.truncated || stdout_.is_clipped() || stderr_.is_clipped();
  reply["stdout"] = output_in_base64_ ? agent::to_base64(stdout_.text()) : stdout_.text();
  reply["stderr"] = output_in_base64_ ? agent::to_base64(stderr_.text()) : stderr_.text();
  reply["results"] = reply["artifacts"] = base::Json::array();
  for (const guest::Result& result : results_) {
    reply["results"].push_back(result.formats);
  }
  for (const Artifact& artifact : artifacts_) {
    truncated |= !artifact.data;
    reply["artifacts"].push_back(
        {{"path", artifact.path},
         {"size", artifact.size},
         {"mime_type", mime_type_of(artifact.path)},
         {"data", artifact.data ? base::Json(agent::to_base64(*artifact.data)) : base::Json()}});
  }
  reply["truncated"] = truncated;
  if (form_ != Form::kRun) {
    reply.erase("artifacts");
    reply.erase("timings");
  }
  if (form_ == Form::kCommand) {
    reply.erase("results");
  } else if (form_ == Form::kCell) {
    reply["error"] = outcome_.error.empty() ? base::Json() : base::Json(outcome_.error);
  }
  return base::to_json_text(reply, indent);
}

base::Json outcome_json(const agent::Outcome& outcome) {
  const agent::Timings& timings = outcome.timings;
  base::Json phases = base::Json::array();
  for (const auto& phase : timings.phases) {
    phases.push_back({{"name", phase.name}, {"ms", to_ms(phase.duration)}});
  }
  base::Json denied = base::Json::array();
  base::Json reasons = base::Json::object();
  for (const auto& [destination, reason] : outcome.denied) {
    denied.push_back(destination);
    reasons[destination] = reason;
  }
  base::Json json = {
      {"exit_code", outcome.exit_code},
      {"timed_out", outcome.timed_out},
      {"truncated", outcome.truncated},
      {"duration_ms", std::llround(to_ms(timings.run))},
      {"egress_denied", denied},
      {"egress_reasons", reasons},
      {"timings",
       {{"queue_ms", to_ms(timings.queue)},
        {"start_ms", to_ms(timings.start)},
        {"start_phases", phases},
        {"pooled", timings.pooled},
        {"run_ms", to_ms(timings.run)},
        {"artifacts_ms", to_ms(timings.artifacts)},
        {"total_ms", to_ms(timings.queue + timings.start + timings.run + timings.artifacts)}}}};
  if (timings.counters) {
    json["timings"]["page_faults"] = timings.counters->page_faults;
    json["timings"]["vm_exits"] = timings.counters->vm_exits;
  }
  return json;
}

std::vector<agent::gateway::Denial> read_denials(const base::Value& json) {
  std::vector<agent::gateway::Denial> denials;
  for (const base::Value& destination : json["egress_denied"].items()) {
    const std::string& text = destination.string();
    denials.push_back({text, json["egress_reasons"][text].string()});
  }
  return denials;
}

agent::Outcome read_outcome(const base::Value& json) {
  const base::Value timings = json["timings"];
  agent::Outcome outcome{.exit_code = json["exit_code"].integer<std::uint8_t>(),
                         .timed_out = json["timed_out"].boolean(),
                         .truncated = json["truncated"].boolean(),
                         .denied = read_denials(json),
                         .timings = {.queue = from_ms(timings["queue_ms"]),
                                     .start = from_ms(timings["start_ms"]),
                                     .run = from_ms(timings["run_ms"]),
                                     .artifacts = from_ms(timings["artifacts_ms"]),
                                     .pooled = timings["pooled"].boolean()}};
  for (const base::Value& phase : timings["start_phases"].items()) {
    outcome.timings.phases.push_back({phase["name"].string(), from_ms(phase["ms"])});
  }
  return outcome;
}

}  // namespace mayfly::api
