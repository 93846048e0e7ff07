#include "agent/sandbox/sandbox_handle.h"

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/sandbox/host_state.h"

namespace mayfly::agent {

std::string digest_of(const gateway::Secrets& secrets) {
  Strings digests;
  for (const gateway::Secret& secret : secrets) {
    digests[secret.name] = sha256(secret.value);
  }
  return digests.empty() ? "" : sha256(base::to_json_text(digests));
}

SandboxInfo info_of(std::shared_ptr<const SandboxRecord> record, const gateway::Secrets& secrets) {
  const auto unused_for = std::max(Clock::wall(), record->used_at) - record->used_at;
  return {.record = record,
          .status = record->status,
          .error = record->error,
          .secrets = gateway::describe(secrets),
          .secrets_digest = digest_of(secrets),
          .idle_time = std::chrono::floor<std::chrono::seconds>(unused_for)};
}

SandboxInfo info_of(const Services& services, const SandboxRef& sandbox) {
  SandboxInfo info = info_of({sandbox, &sandbox->record()}, sandbox->secrets());
  info.status = sandbox->status();
  info.error = sandbox->error();
  info.host_name = services.fleet != nullptr ? services.fleet->host_name() : "";
  info.idle_time = sandbox->is_in_use() ? std::chrono::seconds() : info.idle_time;
  return info;
}

SandboxInfo SandboxHandle::info() const { return info_of(host_->services, sandbox_); }

Task<std::optional<std::string>> SandboxHandle::resume() const {
  return sandbox_->use_exclusively(&Sandbox::resume, caller_, Clock::now());
}

Task<std::shared_ptr<void>> SandboxHandle::keep_running() const {
  Sandbox::Use use = co_await sandbox_->use(caller_);
  co_return std::make_shared<Sandbox::Use>(std::move(use));
}

Task<> SandboxHandle::pause_unasked() const {
  const Caller actor = record().actor();
  co_await sandbox_->exclusively(&Sandbox::pause, actor);
}

Task<> SandboxHandle::add_labels(Strings labels, std::optional<Lifecycle> lifecycle) const {
  const auto change = [labels = std::move(labels), lifecycle](SandboxRecord& record, base::Json&) {
    for (const auto& [name, value] : labels) {
      record.metadata[name] = value;
    }
    record.lifecycle = lifecycle.value_or(record.lifecycle);
  };
  return sandbox_->use_exclusively(&Sandbox::amend, caller_, "sandbox.update", change);
}

Task<> SandboxHandle::remove(std::string reason) const {
  return sandbox_->exclusively(&Sandbox::remove, caller_, std::move(reason));
}

Task<> SandboxHandle::update(std::function<void(Lifecycle&)> change) const {
  Sandbox::Amendment amendment = [change = std::move(change)](SandboxRecord& next, base::Json&) {
    Lifecycle& lifecycle = next.lifecycle;
    change(lifecycle);
    if (!lifecycle.persistent && next.created_at + lifecycle.max_lifetime <= Clock::wall()) {
      base::fail(
          base::ErrorKind::kConflict,
          "that would end the sandbox at once: it is older than a max_lifetime_seconds of {}",
          lifecycle.max_lifetime.count());
    }
  };
  return sandbox_->use_exclusively(&Sandbox::amend, caller_, "sandbox.update",
                                   std::move(amendment));
}

Task<> SandboxHandle::set_policy(gateway::Policy policy) const {
  require(caller_, Scope::kEgress);
  if (record().unplugged) {
    base::fail(base::ErrorKind::kConflict, "the sandbox was created with \"network\": false");
  }
  co_await host_->services.require_network_for(policy);
  Sandbox::Amendment change = [&](SandboxRecord& next, base::Json& details) {
    details["egress"] = to_json(policy);
    next.config.policy = policy;
  };
  co_await sandbox_->use_exclusively(&Sandbox::amend, caller_, "egress.policy", std::move(change));
}

Task<Snapshot> SandboxHandle::snapshot(std::string purpose) const {
  return host_->snapshots.take(caller_, *sandbox_, std::move(purpose));
}

Task<std::vector<SandboxHandle>> SandboxHandle::fork(Forks wanted) const {
  const auto children = co_await host_->sandboxes.fork(caller_, *sandbox_, std::move(wanted));
  std::vector<SandboxHandle> handles;
  for (const SandboxRef& child : children) {
    handles.emplace_back(*host_, caller_, child);
  }
  co_return handles;
}

std::string SandboxHandle::tree_id() const {
  const auto label = record().metadata.find(kTreeLabel);
  if (label == record().metadata.end() || label->second.empty()) {
    base::fail(base::ErrorKind::kConflict, "the sandbox is not a child of a fork-tree");
  }
  return label->second;
}

Task<Sandbox::Use> SandboxHandle::use_file(const char* action, std::string path) const {
  Sandbox::Use use = co_await sandbox_->use(caller_);
  base::Json details = sandbox_->record().audit_details();
  details["path"] = std::move(path);
  host_->services.audit.record(caller_, action, details);
  co_return use;
}

Task<Entry> SandboxHandle::write_file(protocol::guest::Put put, std::uint64_t size,
                                      Source content) const {
  const Sandbox::Use use = co_await use_file("file.write", put.path);
  if (const std::uint64_t disk = record().config.spec.disk_bytes; size > disk) {
    base::fail(base::ErrorKind::kTooLarge, "the file is larger than the sandbox's disk of {} MiB",
               disk / base::kMiB);
  }
  co_return co_await write_guest_file(*use.vm(), std::move(put), std::move(content));
}

Task<Entry> SandboxHandle::make_link(protocol::guest::Symlink link) const {
  const Sandbox::Use use = co_await use_file("file.write", link.path);
  co_await make_guest_link(*use.vm(), link);
  co_return co_await describe_guest_file(*use.vm(), link.path);
}

Task<> SandboxHandle::read_file(std::string path, Sink content) const {
  const Sandbox::Use use = co_await use_file("file.read", path);
  co_await read_guest_file(*use.vm(), std::move(path), std::move(content));
}

Task<FilePart> SandboxHandle::read_file_part(std::string path, std::uint64_t offset,
                                             std::size_t length) const {
  const Sandbox::Use use = co_await use_file("file.read", path);
  co_return co_await read_guest_file_part(*use.vm(), std::move(path), offset, length);
}

Task<> SandboxHandle::remove_file(protocol::guest::Remove remove) const {
  const Sandbox::Use use = co_await use_file("file.remove", remove.path);
  co_await remove_guest_file(*use.vm(), std::move(remove));
}

Task<Entry> SandboxHandle::describe_file(std::string path) const {
  const Sandbox::Use use = co_await sandbox_->use(caller_);
  co_return co_await describe_guest_file(*use.vm(), std::move(path));
}

Task<std::vector<Entry>> SandboxHandle::list_folder(protocol::guest::List list) const {
  const Sandbox::Use use = co_await sandbox_->use(caller_);
  co_return co_await list_guest_folder(*use.vm(), std::move(list));
}

Task<Preview> SandboxHandle::open_preview(std::uint16_t port) const {
  return host_->previews.open(caller_, sandbox_, port);
}

Task<> SandboxHandle::close_preview(std::uint16_t port) const {
  return host_->previews.close(caller_, sandbox_, port);
}

Task<std::vector<Preview>> SandboxHandle::previews() const {
  return host_->previews.list(sandbox_);
}

}  // namespace mayfly::agent
