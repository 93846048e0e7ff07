// What a caller can do with one sandbox on this host.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "agent/guest/call_io.h"
#include "agent/guest/guest_request.h"
#include "agent/sandbox/previews.h"
#include "agent/sandbox/sandboxes.h"

namespace mayfly::agent {

struct HostState;

/// How a sandbox looks from outside, on whichever host it is.
struct SandboxInfo {
  std::shared_ptr<const SandboxRecord> record;
  SandboxStatus status{};
  std::string error;
  /// Empty without a fleet.
  std::string host_name;
  bool is_elsewhere = false;
  /// Their names and hosts, without the values.
  base::Json secrets;
  /// From digest_of(), to compare their values by. No client may see it, or it could guess them.
  std::string secrets_digest;
  std::chrono::seconds idle_time{};
};

/// Stands for the names and the values, in any order. Empty if there are none.
std::string digest_of(const gateway::Secrets& secrets);

using SandboxInfos = std::map<std::string, SandboxInfo>;
using SandboxFilter = std::function<bool(const SandboxRecord&)>;

/// What the record and the secrets say. Only a sandbox's own host knows more.
SandboxInfo info_of(std::shared_ptr<const SandboxRecord> record, const gateway::Secrets& secrets);
SandboxInfo info_of(const Services& services, const SandboxRef& sandbox);

/// A handle is cheap to copy, and must outlive the tasks that its methods return. Those that need
/// the guest resume a paused sandbox, and keep it from being idle while they run.
class SandboxHandle {
 public:
  SandboxHandle(HostState& host, Caller caller, SandboxRef sandbox)
      : host_(&host), caller_(std::move(caller)), sandbox_(std::move(sandbox)) {}

  const SandboxRecord& record() const { return sandbox_->record(); }
  const std::string& id() const { return record().id; }
  SandboxStatus status() const { return sandbox_->status(); }
  SandboxInfo info() const;
  std::shared_ptr<Console> console() const { return sandbox_->console(); }
  /// What every audit record about it says.
  base::Json audit_details() const { return record().audit_details(); }
  /// The result must not outlive this handle.
  auto collect_denials() const { return gateway::Denials::Collector(sandbox_->denials()); }

  // Its life.
  Task<> pause() const { return sandbox_->exclusively(&Sandbox::pause, caller_); }
  /// Also takes a failed one back to its last save, and then returns why it had failed.
  Task<std::optional<std::string>> resume() const;
  /// Resumes a paused one, and throws for one that cannot run.
  Task<> ensure_running() const { co_await sandbox_->use(caller_); }
  /// The same, and it does not count as idle for as long as the result lasts.
  Task<std::shared_ptr<void>> keep_running() const;
  /// As pause(), but the audit log names no key, since it is the agent's own decision.
  Task<> pause_unasked() const;
  /// Saves what it holds now, so that it can go back to that after a failure. It runs on.
  Task<> save() const { co_await sandbox_->use_exclusively(&Sandbox::capture, nullptr); }
  /// Also replaces its lifecycle in the same change, if one is given.
  Task<> add_labels(Strings labels, std::optional<Lifecycle> lifecycle = {}) const;
  Task<> remove(std::string reason) const;
  Task<> update(std::function<void(Lifecycle&)> change) const;
  Task<> set_policy(gateway::Policy policy) const;

  // Copies of it.
  /// `purpose` marks one that mayfly takes for its own use.
  Task<Snapshot> snapshot(std::string purpose = {}) const;
  /// All of them, or none.
  Task<std::vector<SandboxHandle>> fork(Forks wanted) const;
  /// Throws kConflict unless it was forked as part of a tree.
  std::string tree_id() const;

  // Code. The sandbox's variables lie under each request's own. If the caller gives up, the guest
  // is told to stop.
  Task<> exec(protocol::guest::Exec exec, Input& input, Output output) const;
  Task<> run_cell(protocol::guest::Cell cell, Input& input, Output output) const;
  /// Returns the id of a new interpreter.
  Task<std::string> open_session(Strings env) const;
  Task<> close_session(std::string session) const;

  // Files.
  /// `size` is the least that the content will have. If `content` throws, the old file stays.
  Task<Entry> write_file(protocol::guest::Put put, std::uint64_t size, Source content) const;
  Task<Entry> make_link(protocol::guest::Symlink link) const;
  Task<> read_file(std::string path, Sink content) const;
  Task<FilePart> read_file_part(std::string path, std::uint64_t offset, std::size_t length) const;
  Task<> remove_file(protocol::guest::Remove remove) const;
  Task<Entry> describe_file(std::string path) const;
  Task<std::vector<Entry>> list_folder(protocol::guest::List list) const;

  // Ports.
  /// Connects to any port of the guest. Throws as soon as the VM ends.
  Task<> visit_port(std::uint16_t port, const Visit& visit) const {
    return agent::visit_port(caller_, *sandbox_, port, visit);
  }
  Task<Preview> open_preview(std::uint16_t port) const;
  Task<> close_preview(std::uint16_t port) const;
  Task<std::vector<Preview>> previews() const;

 private:
  friend class BuildsHandle;

  Task<Sandbox::Use> use_file(const char* action, std::string path) const;

  HostState* host_;
  Caller caller_;
  SandboxRef sandbox_;
};

}  // namespace mayfly::agent
