// A VMM that is driven through Firecracker's API: the peer, or mayfly-vmm where it is compared
// alone. Files are named relative to the current folder, so that the same names hold in a jail.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "base/json.h"
#include "base/process.h"
#include "bench/waiting.h"

namespace mayfly::bench {

using agent::Path;

/// What a VM is booted from. Every one has vsock and an entropy device.
struct Guest {
  std::uint32_t vcpus = 1;
  std::uint64_t memory_bytes = 0;
  Path kernel;
  /// The rest is for Linux, which also gets a network device.
  Path initrd;
  Path image;
  /// A second drive, and its "io_engine". Optional.
  Path scratch_drive;
  std::string io_engine = "Sync";
};

/// A snapshot's files are its name with these endings.
inline constexpr const char* kStateEnding = ".state";
inline constexpr const char* kMemoryEnding = ".memory";

/// All that can be made ahead for one VM at a time: a folder for its sockets, a tap and a jail.
struct Berth {
  Berth(Path program, bool with_tap);

  /// From now on the VMM is started by `program`, and sees this snapshot and image only.
  void jail(Path program, const std::string& snapshot, const Path& image = {});

  Path vmm;
  Path jailer;
  std::string id;
  Path folder;
  std::string tap;
  /// Tells of new files in the folder, so that nobody has to poll for a socket.
  base::Fd changes;
};

class ApiVmm {
 public:
  /// Starts a VMM that boots at once, from a config file.
  ApiVmm(const Berth& berth, const Guest& guest, bool track_writes);
  /// Starts a VMM, and sends it a snapshot to load and run. await_reply() is then due.
  ApiVmm(const Berth& berth, const std::string& snapshot, bool track_writes, Laps& laps);
  ApiVmm(const ApiVmm&) = delete;
  ~ApiVmm();

  void await_reply();
  /// `state` is "Paused" or "Resumed".
  void set_state(const char* state);
  /// `type` is "Full" or "Diff". A booted VM's first diff is whole, and has holes for zeros.
  void save(const std::string& snapshot, const char* type);

  /// Sends `opening` to a vsock port, without waiting to be let in. Nothing if the guest refuses.
  std::optional<Wire> connect(std::uint32_t port, std::string_view opening);

  Wire& console() { return console_; }
  const base::Fd& replies() const { return api_->fd(); }
  pid_t id() const { return process_.id(); }

 private:
  ApiVmm(const Berth& berth, const std::vector<std::string>& flags, base::Pipe console);

  Wire dial(const char* socket);
  void send(std::string_view request, const base::Json& body);

  const Berth& berth_;
  Wire console_;
  base::Process process_;
  std::optional<Wire> api_;
};

}  // namespace mayfly::bench
