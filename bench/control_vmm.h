// mayfly-vmm, started and driven as the agent does it.
#pragma once

#include <optional>
#include <string>

#include "base/process.h"
#include "bench/api_vmm.h"
#include "protocol/control.h"

namespace mayfly::bench {

namespace control = protocol::control;

class ControlVmm {
 public:
  /// `first` is waiting for the VMM when it starts. await_done() is then due.
  ControlVmm(const control::Request& first, bool jailed);

  control::Done await_done();
  control::Done ask(const control::Request& request);

  /// As ApiVmm's, but a refusal shows only when the stream is read.
  std::optional<Wire> connect(std::uint32_t port, std::string_view opening);

  Wire& console() { return console_; }
  pid_t id() const { return process_->id(); }

 private:
  base::Fd socket_;
  Wire console_{base::Fd()};
  std::optional<base::Process> process_;
};

inline constexpr const char* kDiskEnding = ".disk";

/// Its writes go to the disk layer of `snapshot`, which the first save seals.
control::Boot boot_request(const Guest& guest, const std::string& snapshot);
/// A diff is left for the caller to sync.
control::Save save_request(const Guest& guest, const std::string& snapshot, bool diff);
/// With a `private_layer` it is a sandbox, which can be saved again. Without, it is a call.
control::Restore restore_request(const Guest& guest, const std::string& snapshot,
                                 const std::string& private_layer = "");

NamedValues phases_of(const control::Done& done);

}  // namespace mayfly::bench
