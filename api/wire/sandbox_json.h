// The requests and replies of the sandbox routes. Readers throw kInvalid, naming the field.
#pragma once

#include "agent/sandbox/sandbox_handle.h"
#include "base/json.h"
#include "protocol/guest.h"

namespace mayfly::api {

inline bool read_flag(const base::Value& body, std::string_view key, bool fallback) {
  return body.find(key).transform(&base::Value::boolean).value_or(fallback);
}

agent::NewSandbox read_new_sandbox(const base::Value& body);
/// From MiB to bytes.
std::uint64_t read_memory(const base::Value& value);
agent::Forks read_forks(const base::Value& body);

/// Changes only what the body names.
void read_lifecycle(const base::Value& body, agent::Lifecycle& lifecycle);

protocol::guest::Exec read_exec(const base::Value& body, const agent::Limits& limits);
protocol::guest::Cell read_cell(std::string session, const base::Value& body,
                                const agent::Limits& limits);

base::Json describe(const agent::SandboxInfo& sandbox);
base::Json describe(const agent::Lifecycle& lifecycle);
base::Json describe(const agent::Snapshot& snapshot);

}  // namespace mayfly::api
