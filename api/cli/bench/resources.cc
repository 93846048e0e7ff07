// The sandboxes and snapshots of mayfly bench, which are deleted even when it is interrupted.

#include <nlohmann/json.hpp>

#include "api/cli/bench/bench.h"
#include "api/cli/ids.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

/// Longer than baking a template, and short enough to clear up after a bench that was killed.
constexpr unsigned kTtlSeconds = 1800;
constexpr unsigned kCommandSeconds = 120;

}  // namespace

base::Value post(const std::string& path, const std::string& body, const std::string& host) {
  if (PostponedSignals::is_pending()) {
    base::fail(base::ErrorKind::kSystem, "interrupted");
  }
  Client client = connect_to_agent();
  client.ask_for_host(host);
  return client.ask("POST", path, body);
}

Resource::~Resource() {
  try {
    connect_to_agent().request("DELETE", path());
  } catch (const std::exception& error) {
    show_message(fmt::format("cannot delete {}: {}", base::printable(id_), error.what()));
  }
}

std::string Resource::path() const {
  return (kSnapshots.is_id(id_) ? kSnapshots : kSandboxes).path_of(id_);
}

std::string Resource::exec(const std::string& command) const {
  const auto reply =
      post(path() + "/exec",
           base::to_json_text({{"cmd", command}, {"timeout_seconds", kCommandSeconds}}));
  if (reply["exit_code"].integer<unsigned>() != 0) {
    base::fail(base::ErrorKind::kSystem, "a command of the benchmark failed: {}",
               base::printable(base::last_lines(reply["stderr"].string(), 1)));
  }
  return reply["stdout"].string();
}

std::string sandbox_request(base::Json fields) {
  fields.emplace("template", "base");
  fields["ttl_seconds"] = kTtlSeconds;
  fields["metadata"]["made_by"] = "mayfly bench";
  return base::to_json_text(fields);
}

base::Value create_sandbox(const base::Json& fields, const std::string& host) {
  return post(std::string(kSandboxes.path), sandbox_request(fields), host);
}

}  // namespace mayfly::api::cli
