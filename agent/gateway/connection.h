// A guest's connection that was allowed when it came. It stays subject to the policy until it ends.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/gateway/gateway.h"
#include "base/error.h"

namespace mayfly::agent::gateway {

class Gateway::Connection {
 public:
  Connection(Gateway& gateway, Destination destination, Decision decision)
      : gateway_(gateway),
        parts_(gateway.parts_),
        destination_(std::move(destination)),
        decision_(std::move(decision)) {}

  Task<> run(base::Fd guest);

  /// Ends the connection if the policy now forbids it.
  void review();

  /// Whether the guest may have sent something that has yet to go on.
  bool has_undelivered_bytes() const;

 private:
  /// Only a connection to an address can present more than one.
  static constexpr std::size_t kMaxPresented = 16;
  /// How long to wait for an address before the next is tried.
  static constexpr std::chrono::seconds kTimeForOneAddress{3};
  /// The guest's socket has a small send buffer, as no limit of the guest's counts it. That slows a
  /// long download, so this many connections of a sandbox may have one that the kernel tunes.
  static constexpr std::size_t kMaxLargeBuffers = 8;
  static constexpr std::uint64_t kLongDownload = base::kMiB;

  Decision decide_now() const;
  Task<base::Fd> dial();
  Task<base::Fd> connect(std::optional<Address> address);
  Task<UpstreamProxy> dial_proxy();
  void note_opened(std::string_view address);

  // These run on the connection's I/O thread too.
  void deny(const Decision& decision);
  /// Throws for a refusal, and for every step after one.
  void require(const Decision& decision);
  bool may_forward() const;
  void check(std::string_view name);
  void count(std::size_t sent, std::size_t received);

  Gateway& gateway_;
  const Parts& parts_;
  const Destination destination_;
  Decision decision_;
  /// relay_connection() owns it, and closes it just before this connection ends.
  int guest_ = -1;
  /// The address that is dialled. A proxy picks one itself, so then these are all that we know of.
  std::vector<ResolvedAddress> addresses_;
  bool by_proxy_ = false;
  bool was_dialled_ = false;
  Deadline cut_;

  // The gateway's mutex guards these for as long as the relay runs.
  std::set<std::string> presented_;
  Traffic traffic_;
  std::string error_;
  bool has_large_buffer_ = false;
};

}  // namespace mayfly::agent::gateway
