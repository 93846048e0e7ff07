// The templates' Linux guests, and the agent's side of talking to mayfly-guest, under either VMM.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/templates/catalog.h"
#include "bench/api_vmm.h"
#include "protocol/guest.h"

namespace mayfly::bench {

namespace wire = protocol::guest;

/// The peer has no copy-on-write disk, so its VMs of one template all write to this one copy.
Path peer_image(const std::string& template_name);

/// With the peer's image.
Guest linux_guest(const agent::Definition& definition);

/// One operation of mayfly-guest.
class Talk {
 public:
  /// Sends Hello and `messages`, all at once. With `wake`, for a VM just restored, Wake is between.
  template <typename Vmm>
  Talk(Vmm& vmm, bool wake, const std::vector<wire::Message>& messages)
      : wire_(vmm.connect(wire::kPort, opening(wake, messages))) {}

  /// Nothing if the guest has refused or hung up. A Failure is thrown.
  std::optional<wire::Message> next();

  /// Reads up to Done, and throws unless the code succeeded and printed `output`.
  void finish(std::string_view output = "");

 private:
  static std::string opening(bool wake, const std::vector<wire::Message>& messages);

  std::optional<Wire> wire_;
  protocol::FrameReader frames_;
};

/// A guest does not say when it listens, so this repeats `knock` until that is true.
void knock_until_answered(const std::function<bool()>& knock);

template <typename Vmm>
void await_boot(Vmm& vmm) {
  knock_until_answered([&] { return Talk(vmm, false, {wire::Ping()}).next().has_value(); });
}

/// Runs a command under the shell.
std::vector<wire::Message> exec_messages(std::string command);

/// Does to the template under `vmm` what the agent's bake does, once. Returns the snapshot's name.
std::string bake(const Path& vmm, const agent::Definition& definition);

}  // namespace mayfly::bench
