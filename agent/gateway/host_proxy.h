// The HTTP proxy that the machine's environment names, and tunnels through it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "agent/async/task.h"
#include "agent/gateway/policy.h"
#include "base/fd.h"

namespace mayfly::agent {

/// Its errors reach tenants, so they tell neither its address nor its credentials.
class HostProxy {
 public:
  /// The values of HTTPS_PROXY and NO_PROXY. A URL that cannot be used still takes its
  /// destinations, and fails for each: they must not leave by another way.
  HostProxy(std::string_view url, std::string_view exceptions);

  /// As in curl, a variable in lower case wins.
  static HostProxy from_environment();

  bool takes(const Destination& destination) const;

  /// Throws if there is none that can be used.
  const Destination& server() const;

  /// The value of Proxy-Authorization, or nothing.
  const std::string& authorization() const { return authorization_; }

  /// `socket` is connected to server(). Afterwards, the next byte on it is the destination's first.
  /// Throws kForbidden if the proxy's rules allow no such tunnel.
  Task<> open_tunnel(const base::Fd& socket, Destination destination) const;

 private:
  void read_url(std::string_view url);
  void add_exception(std::string_view entry);

  bool is_set_ = false;
  /// Its host is empty if the URL cannot be used.
  Destination server_;
  std::string authorization_;
  std::vector<gateway::Rule> exceptions_;
};

}  // namespace mayfly::agent
