// The ports of sandboxes that are open to requests with no key, the host names that lead to them,
// and the way to any port of a guest.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "agent/async/keyed_mutex.h"
#include "agent/guest/guest_channel.h"
#include "agent/sandbox/concurrency_limiter.h"
#include "agent/sandbox/sandboxes.h"

namespace mayfly::agent {

struct PreviewName {
  std::string sandbox_id;
  std::uint16_t port = 0;

  /// "<port>-<id>", the first label of its host name.
  std::string label() const;

  /// A name below "localhost" that is this preview's alone, and does not tell the sandbox's id.
  std::string loopback_name() const;

  auto operator<=>(const PreviewName&) const = default;
};

/// From a Host header. A name of the right shape always counts, whatever it names, so that it never
/// passes for the API's: a number that is no port becomes zero.
std::optional<PreviewName> preview_named(std::string_view host);

/// Whether a Host header means this machine in a way that no DNS server has a say in.
bool is_loopback_host(std::string_view host);

/// Nothing unless it is a number from 1 to 65535.
std::optional<std::uint16_t> port_numbered(std::string_view text);

struct Preview {
  std::uint16_t port = 0;
  std::string url;
};

/// Talks to a server in a guest.
using Visit = std::function<Task<>(RawChannel&)>;

/// Resumes the sandbox if need be, and counts as use throughout. Throws as soon as the VM ends.
Task<> visit_port(const Caller& caller, Sandbox& sandbox, std::uint16_t port, const Visit& visit);

class Previews {
 public:
  static constexpr std::size_t kMaxPerSandbox = 16;
  /// These two are limits for the whole agent. One tenant may have half.
  static constexpr std::size_t kMaxLoopbackPorts = 256;
  static constexpr std::size_t kMaxLoopbackConnections = 512;

  using Server = std::function<Task<>(PreviewName, Stream)>;

  Previews(Services& services, Sandboxes& sandboxes) : services_(services), sandboxes_(sandboxes) {}

  /// Gives `server` each connection to a loopback port, for as long as `owner` runs.
  Task<> during(Server server, Task<> owner);

  /// A port that is open already keeps its URL.
  Task<Preview> open(const Caller& caller, SandboxRef sandbox, std::uint16_t port);
  /// Ends its visits too. Throws kNotFound.
  Task<> close(const Caller& caller, SandboxRef sandbox, std::uint16_t port);
  Task<std::vector<Preview>> list(SandboxRef sandbox);

  /// Serves a request that has no key. Throws kNotFound unless the port is open.
  Task<> visit(PreviewName name, const Visit& visit);

 private:
  struct Loopback;

  Task<Preview> do_open(const Caller& caller, SandboxRef sandbox, std::uint16_t port);
  Task<> reopen(SandboxRef sandbox) { co_await list(std::move(sandbox)); }
  Task<std::uint16_t> loopback_port(SandboxRef sandbox, PreviewName name);
  Task<> keep_listening(SandboxRef sandbox, PreviewName name, std::shared_ptr<Loopback> loopback);
  Task<> serve(std::string tenant, PreviewName name, Stream client);
  void stop_listening(const PreviewName& name);
  Task<> until_closed(const Sandbox& sandbox, std::uint16_t port);

  Services& services_;
  Sandboxes& sandboxes_;
  ConcurrencyLimiter limiter_{services_.config, services_.quotas};
  Server server_;
  std::map<PreviewName, std::shared_ptr<Loopback>> loopbacks_;
  /// The tenant of each connection to a loopback port.
  std::multiset<std::string> connections_;
  /// By sandbox, so that its previews change one at a time.
  KeyedMutex changing_;
  Signal closed_;
  TaskGroup tasks_;
};

}  // namespace mayfly::agent
