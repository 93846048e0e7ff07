// What the agent and mayfly-vmm say to each other: one CBOR map per packet of a SOCK_SEQPACKET
// socket, each with the version, and with its descriptors attached. No message holds a path.
//
// The VMM answers requests in order with Done or Failure, except Connect, which has no answer. It
// sends Stopped, WantsTaps and DiskFull unasked, and exits when the socket closes, unless it was
// told to Outlive it.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/fd.h"

namespace mayfly::protocol::control {

inline constexpr std::uint32_t kVersion = 1;

struct Drive {
  /// A raw image. The guest's writes reach it only if there is no private layer.
  base::Fd image;
  /// Sealed layers over the image, oldest first.
  std::vector<base::Fd> layers;
  /// An empty file that takes the guest's writes. Optional.
  base::Fd private_layer;
  bool read_only = false;
};

/// Starts a kernel. The machine has a serial port on the VMM's stdout, vsock, an entropy device and
/// a balloon.
struct Boot {
  std::uint32_t vcpus = 1;
  std::uint64_t memory_bytes = 0;
  base::Fd kernel;
  base::Fd initrd;  ///< Optional.
  std::string command_line;
  std::vector<Drive> drives;
  std::vector<base::Fd> taps;
  /// Network devices with no tap, after those that have one.
  std::uint32_t unplugged = 0;
};

/// Which of the working sets in the oldest memory layer is mapped before the guest runs.
enum class Paging : std::uint8_t {
  kForWake,
  kForCall,
  /// Neither, and no page is read from the files before the guest touches it.
  kPageByPage,
};

/// Runs a snapshot. Drives and taps are matched with the saved devices by position. A network
/// device that is given no tap is unplugged.
struct Restore {
  base::Fd state;
  std::vector<base::Fd> memory_layers;  ///< Oldest first.
  std::vector<Drive> drives;
  std::vector<base::Fd> taps;
  Paging paging = Paging::kForWake;
  /// Without this, a Save cannot be a diff.
  bool track_writes = true;
  /// The guest's first frame then waits for a Replug, which WantsTaps asks for.
  bool taps_on_demand = false;
  /// The guest then runs only after a Resume, and its clocks go on from the snapshot's only then.
  bool paused = false;
  /// Optional. More pages to map ahead, from snapshot::pack_working_set().
  base::Fd working_set;
};

/// Joins a stream socket to a vsock port of the guest. The sender may write at once. If the guest
/// refuses, the socket is closed.
struct Connect {
  std::uint32_t port = 0;
  base::Fd stream;
};

struct Pause {};
struct Resume {};

/// Saves a paused VM into empty files. The VM stays paused.
struct Save {
  base::Fd state;
  base::Fd memory_layer;
  /// Whether the layer holds only the pages written since the last Save or Restore.
  bool diff = false;
  /// Each drive's private layer is sealed where it is, and one of these takes its place.
  std::vector<base::Fd> next_private_layers;
  /// Without this, the sender syncs the files, and need not keep the VM paused for that.
  bool sync = true;
};

/// Asks for Done::counters. Among them, "saves" is how many Saves have succeeded, and "ram_address"
/// is where the guest's RAM lies in the VMM's memory.
struct Measure {};

/// Gives a paused VM other files with the same content as its sealed layers, and closes the old
/// ones: read-only ones in place of those it wrote, or one that merges several.
struct Restack {
  std::vector<base::Fd> memory_layers;
  /// For each drive.
  std::vector<std::vector<base::Fd>> disk_layers;
};

/// From now on, when the socket closes the VM is paused, and the next connection to `listener`
/// takes the socket's place. If none comes within `patience`, the VMM makes `final_save`, writes
/// its count of saves to `receipt` as 8 little-endian bytes, and exits. If that fails, it empties
/// the files and waits again.
struct Outlive {
  base::Fd listener;
  std::chrono::seconds patience{};
  Save final_save;
  base::Fd receipt;
};

/// Gives the VM's network devices these taps in place of the ones they have, as in Restore.
struct Replug {
  std::vector<base::Fd> taps;
};

/// Moves the memory that the guest has written into a file, where the host can reclaim it as clean
/// page cache. The guest stands still meanwhile, and keeps its connections. If this fails, as on a
/// full disk, the VM is unharmed. Done::counters has "spill.moved_bytes" and "spill.file_bytes".
struct Spill {
  /// Empty, and open for reading and writing. The VMM keeps the first that it is given and closes
  /// the others, so the sender need not know whether there was one.
  base::Fd file;
};

using Request = std::variant<Boot, Restore, Connect, Pause, Resume, Save, Measure, Restack, Outlive,
                             Replug, Spill>;

struct Phase {
  std::string name;
  std::chrono::microseconds duration{};
};

struct Done {
  /// Where the time of a Boot, Restore or Save went, in order.
  std::vector<Phase> phases;
  std::map<std::string, std::uint64_t> counters;
};

struct Failure {
  base::ErrorKind kind = base::ErrorKind::kSystem;
  std::string message;
};

/// The guest will run no more.
struct Stopped {
  /// Completes "the guest ...", as in "rebooted" or "powered off".
  std::string reason;
};

struct WantsTaps {};

/// The guest's writes are being held until the host's disk has room, or have gone through.
struct DiskFull {
  bool is_full = false;
};

using Reply = std::variant<Done, Failure, Stopped, WantsTaps, DiskFull>;

void send(const base::Fd& socket, const Request& request);
void send(const base::Fd& socket, const Reply& reply);

/// Call these when the socket is readable, or let them block. They return nothing once the peer has
/// gone, and throw kInvalid for a packet that is malformed or of another version.
std::optional<Request> receive_request(const base::Fd& socket);
std::optional<Reply> receive_reply(const base::Fd& socket);

}  // namespace mayfly::protocol::control
