#include "agent/fleet/roaming.h"

#include <nlohmann/json.hpp>

#include "agent/async/log.h"

namespace mayfly::agent::fleet {

Task<> Roaming::publish_or_drop(Sandbox& sandbox, Sandbox::Locked locked) {
  const SandboxRecord& record = sandbox.record();
  if (record.status == SandboxStatus::kDeleted) {
    co_return;
  }
  // A transaction whose answer was lost may yet show.
  if (!ownership_.is_ours(record.id)) {
    co_await registry_.catch_up();
  }
  const std::string owner = ownership_.owner_of(record.id);
  if (owner == hosts_.id() || (owner.empty() && !hosts_.has_imported())) {
    co_await ownership_.publish(sandbox);
    co_return;
  }
  const std::string reason =
      owner.empty() ? "it was deleted through another host" : "it has moved to another host";
  co_await sandbox.drop(locked, record.actor(), "sandbox.leave", reason);
}

void Roaming::reconcile_all() {
  const auto start_unless_busy = [this](const std::string& id, Task<> work) {
    if (KeyedMutex::Lock lock = busy_.try_lock(id)) {
      services_.background.start(back_off_on_failure(std::move(work), std::move(lock)));
    }
  };
  for (const auto& [id, sandbox] : sandboxes_.all()) {
    if (!ownership_.is_published(id) || !ownership_.is_ours(id)) {
      start_unless_busy(id, reconcile(sandbox));
    }
  }
  for (const auto& [id, record] : registry_.all(SandboxRecord::kKind)) {
    if (record.json["host"].string() == hosts_.id() && !sandboxes_.is_here(id)) {
      start_unless_busy(id, reclaim(id));
    }
  }
}

/// The record names this host, which has no such sandbox. A paused one is complete in S3, and if it
/// had expired it will do so again. Any other ended, or never started, while etcd was out of reach.
Task<> Roaming::reclaim(std::string id) {
  if (!ownership_.is_ours(id) || sandboxes_.is_here(id)) {
    co_return;
  }
  const base::Value& record = registry_.all(SandboxRecord::kKind).at(id).json;
  const bool is_paused = record["status"].string() == name_of(SandboxStatus::kPaused);
  Task<bool> work = is_paused ? do_take_over(id, false) : ownership_.withdraw(id, hosts_.id());
  bool is_done = false;
  co_await uninterrupted(into(is_done, std::move(work)));
}

Task<> Roaming::back_off_on_failure(Task<> work, KeyedMutex::Lock lock) {
  const Failure failure = co_await failure_of(std::move(work));
  if (failure) {
    co_await sleep_for(std::chrono::seconds(2));
    if (std::exchange(last_failure_, failure->what()) != failure->what()) {
      log_warning(fmt::format("the fleet's records are behind this host: {}", failure->what()));
    }
  }
  lock.reset();
}

Task<bool> Roaming::take_over(std::string id, bool rescue) {
  const KeyedMutex::Lock lock = co_await busy_.lock(id);
  bool is_taken = ownership_.is_ours(id);
  if (!is_taken) {
    co_await uninterrupted(into(is_taken, do_take_over(id, rescue)));
  }
  co_return is_taken;
}

/// This host stores its record first. If it then fails to become the owner, or cannot tell, it has
/// a paused sandbox that it will not start, and drops that once the registry says so.
Task<bool> Roaming::do_take_over(std::string id, bool rescue) {
  if (sandboxes_.all().contains(id)) {
    co_await reconcile(sandboxes_.all().at(id));
  }
  const Record* found = registry_.find(SandboxRecord::kKind, id);
  if (found == nullptr || sandboxes_.is_here(id)) {
    co_return false;
  }
  const Revision seen = found->changed;
  PublishedSandbox theirs = ownership_.read(found->json, services_.files);
  SandboxRecord& record = theirs.record;
  if (record.status != SandboxStatus::kPaused) {
    if (!rescue || !record.last_save || hosts_.find(theirs.host_id)) {
      co_return false;
    }
    if (std::exchange(record.status, SandboxStatus::kFailed) == SandboxStatus::kRunning) {
      record.error = fmt::format("its host, {}, stopped answering", theirs.host_name);
    }
  }
  if (theirs.host_id != hosts_.id()) {
    record.used_at = Clock::wall();
  }
  co_await services_.fleet->fetch(record.chain->stack);
  const SandboxRef sandbox = co_await sandboxes_.add(std::move(record), std::move(theirs.secrets));
  const bool is_taken = co_await ownership_.take(id, seen);
  if (is_taken) {
    co_await services_.record_audit(sandbox->record().actor(), "sandbox.arrive",
                                    sandbox->record().audit_details());
  }
  co_return is_taken;
}

}  // namespace mayfly::agent::fleet
