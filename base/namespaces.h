// What the agent and the VMM both need in order to make namespaces.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::base {

/// False for the root of a container that has a user namespace: to the host, that is a user.
bool is_host_root();

/// Carries our user and group into a new user namespace. Make it outside, and apply it inside.
class IdentityMap {
 public:
  IdentityMap();

  /// Sets errno if it fails. It does not allocate, so a child that shares our memory may call it.
  [[nodiscard]] bool apply() const;

 private:
  std::string user_;
  std::string group_;
};

/// Throws "cannot <action>: <errno in words>", with what on this host forbids it and what to do.
[[noreturn]] void fail_namespace(std::string_view action, int code);

}  // namespace mayfly::base
