// mayfly-vmm's command line.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "vmm/firecracker/options.h"

namespace mayfly::vmm {

struct Options {
  bool help = false;
  bool version = false;
  bool cpu_features = false;
  std::optional<int> control_fd;
  /// An empty network namespace for the jail, instead of a new one.
  std::optional<int> network_fd;
  std::optional<std::string> restore;
  /// Whether to enter the jail, and the one folder that is seen there.
  bool jailed = false;
  std::optional<std::string> jail_folder;
  std::optional<firecracker::Options> firecracker;
};

std::string_view usage();

/// Takes all of argv. Throws kInvalid unless it names exactly one thing to do.
Options parse_options(std::span<char*> arguments);

}  // namespace mayfly::vmm
