// The emulated host: a QEMU machine whose software CPU offers AMD virtualisation, so that the
// kernel in it has a real /dev/kvm. It has no network device.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "base/fd.h"
#include "base/process.h"

namespace mayfly::agent::emulated {

/// Where the running program finds itself, its libraries and its data inside.
inline constexpr const char* kInstallFolder = "/opt/mayfly";

/// The one argument that the running program is started with there. It must then call
/// run_as_first_process().
inline constexpr const char* kFirstProcessCommand = "emulated-host";

inline constexpr const char* kDiskFolder = "/state";

struct Share {
  Path source;
  Path mount_point;
  bool writable = false;
};

struct Machine {
  /// The output of emulated_host_recipe().
  Path host;
  /// Copied into the machine's memory to be its root. start() adds the running program to it.
  Path root;
  /// What that program, the first process, is to do.
  std::string job;
  std::vector<Share> shares;
  /// A file that is mounted at kDiskFolder, and made if it is missing. Optional.
  Path disk;
  std::uint64_t memory_bytes = 0;
};

struct Running {
  base::Process qemu;
  /// A stream whose other end run_as_first_process() gives to its job.
  base::Fd link;
  /// QEMU's monitor, which speaks QMP.
  base::Fd monitor;
};

/// Adds another dynamically linked program to Machine::root, under kInstallFolder.
void stage_with_libraries(const Path& program, const Path& root);

/// Outside: the machine's console, and what QEMU has to say, are written to `console`.
Running start(const Machine& machine, int console);

/// Takes Machine::job and the other end of Running::link.
using Job = std::function<void(const std::string& job, base::Fd link)>;

/// Inside: mounts what the machine was given, does the job, reports its failure on the console, and
/// powers the machine off. Anywhere else it throws, before it has touched anything.
[[noreturn]] void run_as_first_process(const Job& job);

}  // namespace mayfly::agent::emulated
