// The one way out of a sandbox: it answers the guest's DNS, and decides on each of its connections.
#pragma once

#include <list>
#include <mutex>
#include <string>

#include "agent/async/fair_share.h"
#include "agent/async/task_group.h"
#include "agent/gateway/authority.h"
#include "agent/gateway/fake_ips.h"
#include "agent/gateway/options.h"
#include "agent/gateway/recorder.h"
#include "agent/gateway/secrets.h"
#include "agent/net/dialer.h"

namespace mayfly::agent::gateway {

class Gateway {
 public:
  struct Parts {
    const Options& options;
    const Dialer& dialer;
    Authority& authority;
    AuditLog& audit;
    std::string tenant;
    std::string sandbox_id;
    Policy policy;
    FakeIps names;
    Secrets secrets;
    std::uint64_t sent_bytes = 0;
    std::uint64_t received_bytes = 0;
    /// Those of all the host's gateways. Without it, only the sandbox's own limits hold.
    FairShare* connections = nullptr;
  };

  explicit Gateway(Parts parts)
      : parts_(std::move(parts)), recorder_(parts_.audit, parts_.tenant, parts_.sandbox_id) {}
  Gateway(const Gateway&) = delete;

  /// Runs until it is cancelled, which resets every connection. `connections` accepts every TCP
  /// connection of the guest, with the address that it was going to as the local one. `queries`
  /// gets UDP for port 53 of any address, has IP_PKTINFO on, and may answer from any address.
  Task<> serve(base::Fd connections, base::Fd queries);

  /// A guest's send() succeeds before the gateway has even dialled. So before a VM is destroyed,
  /// this waits a little for what its code sent last.
  Task<> until_delivered();

  /// Ends once names() or sent_bytes() has changed enough to be stored again.
  Task<> until_changed();

  /// Also closes the open connections that the new policy forbids.
  void set_policy(Policy policy);

  const FakeIps& names() const { return parts_.names; }
  const Secrets& secrets() const { return parts_.secrets; }
  std::uint64_t sent_bytes() const {
    const std::scoped_lock lock(mutex_);
    return parts_.sent_bytes;
  }
  std::uint64_t received_bytes() const {
    const std::scoped_lock lock(mutex_);
    return parts_.received_bytes;
  }
  Denials& denials() { return recorder_.denials(); }

  /// What the guest has to trust; empty if it has no secrets.
  std::string certificate() const {
    return parts_.secrets.empty() ? "" : parts_.authority.certificate();
  }

 private:
  class Connection;

  static constexpr std::chrono::seconds kTimeToDeliver{2};
  static constexpr std::uint64_t kBytesWorthStoring = 16 * base::kMiB;

  void note_change();
  /// Counts the bytes against the sandbox's limit, unless they would exceed it. Any thread.
  Decision charge_sent_bytes(std::size_t bytes);

  Task<> answer_queries(const base::Fd& socket);
  std::string reply_to(std::string_view query);
  Task<> accept_connections(const base::Fd& listener, TaskGroup& tasks);
  void admit(base::Fd guest, TaskGroup& tasks);
  Task<> run_connection(base::Fd guest, Destination destination, Decision decision);

  /// Connections are relayed on I/O threads, which read the policy and add to the counts of bytes.
  /// This guards those, and what each Connection shares with its thread.
  mutable std::mutex mutex_;
  std::size_t large_buffers_ = 0;
  Parts parts_;
  Recorder recorder_;
  RateLimiter limiter_;
  bool has_changed_ = false;
  Signal changed_;
  std::list<Connection*> connections_;
};

}  // namespace mayfly::agent::gateway
