// The one way out of a sandbox: it answers the guest's DNS, and decides on each of its connections.
#pragma once

#include <list>
#include <string>

#include "agent/gateway/authority.h"
#include "agent/gateway/ledger.h"
#include "agent/gateway/secrets.h"
#include "agent/gateway/stand_ins.h"
#include "agent/net/dialer.h"
#include "agent/runtime/networks.h"

namespace mayfly::agent::gateway {

class Gateway {
 public:
  struct Parts {
    const Config& config;
    const Dialer& dialer;
    Authority& authority;
    AuditLog& audit;
    std::string tenant;
    std::string sandbox_id;
    Policy policy;
    StandIns names;
    Secrets secrets;
    std::uint64_t sent_bytes = 0;
  };

  explicit Gateway(Parts parts);
  Gateway(const Gateway&) = delete;
  ~Gateway();

  /// Until it is cancelled, which resets every connection. The network's tap is not used.
  Task<> serve(Network network);

  /// A guest's send() succeeds before the gateway has even dialled. So before a VM is destroyed,
  /// this waits a little for what its code sent last.
  Task<> until_delivered();

  /// Ends once names() or sent_bytes() has changed enough to be stored again.
  Task<> until_changed();

  /// Closes the connections that it forbids.
  void set_policy(Policy policy);

  /// From now on the agent itself answers kYardstickPort of any address, as a server on the tap
  /// would.
  void offer_yardstick() { has_yardstick_ = true; }

  const StandIns& names() const { return parts_.names; }
  const Secrets& secrets() const { return parts_.secrets; }
  std::uint64_t sent_bytes() const { return parts_.sent_bytes; }
  Denials& denials() { return ledger_.denials(); }

  /// What the guest has to trust; empty if it has no secrets.
  std::string certificate() const;

 private:
  class Connection;

  static constexpr std::chrono::seconds kTimeToDeliver{2};
  static constexpr std::uint64_t kBytesWorthStoring = 16 * base::kMiB;

  void note_change();
  /// Counts them against the sandbox's limit, unless they would pass it.
  Decision spend(std::size_t bytes);

  Task<> answer_queries(const base::Fd& socket);
  std::string reply_to(std::string_view query);
  Task<> accept_connections(const base::Fd& listener, TaskGroup& tasks);
  void admit(base::Fd guest, TaskGroup& tasks);
  Task<> run_connection(base::Fd guest, Destination destination, Decision decision);

  Parts parts_;
  Ledger ledger_;
  RateLimiter limiter_;
  bool has_changed_ = false;
  Signal changed_;
  bool has_yardstick_ = false;
  std::list<Connection*> connections_;
};

}  // namespace mayfly::agent::gateway
