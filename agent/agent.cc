#include "agent/agent.h"

#include "agent/config/host.h"
#include "agent/keys/admin_key.h"
#include "agent/sandboxes/one_shot.h"

namespace mayfly::agent {

Agent::Agent(Config config, std::string admin_key, Builder builder)
    : config_(std::move(config)),
      admin_key_(std::move(admin_key)),
      launcher_({.jailed = !config_.dangerously_skip_jail},
                config_.memory_bytes.value_or(host_memory_bytes() / 4 * 3), background_),
      templates_(std::move(builder), launcher_, background_) {}

void Agent::authorize(std::string_view key) const {
  if (!is_same_key(key, admin_key_)) {
    base::fail(base::ErrorKind::kUnauthorized,
               "the API key is {}. Send the agent's key as \"Authorization: Bearer KEY\", or set "
               "MAYFLY_API_KEY",
               key.empty() ? "missing" : "wrong");
  }
}

Task<> Agent::run(const Call& call, Input& input, Output output) {
  const Clock::time_point received = Clock::now();
  const Progress progress = [&](std::string line) { return output(Status{std::move(line)}); };
  const auto source = co_await templates_.get(call.template_name, progress);
  const Launcher::Handle vmm =
      co_await launcher_.launch(source->definition.vcpus, source->definition.memory_bytes);

  Outcome outcome;
  try {
    outcome = co_await run_once(*vmm, *source, config_.state_dir, call, input, output);
  } catch (const base::Error& error) {
    if (error.kind() != base::ErrorKind::kCorrupt) {
      throw;
    }
    templates_.discard(*source);
    base::fail(error.kind(), "cannot restore {}: {}. The next call will bake it again",
               source->snapshot_folder.string(), error.what());
  }
  outcome.timings.queue = vmm->started_at() - received;
  Event last = std::move(outcome);
  co_await output(std::move(last));
}

}  // namespace mayfly::agent
