// mayfly-vmm's command line.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace mayfly::vmm {

struct Options {
  bool help = false;
  bool version = false;
  std::optional<int> control_fd;
  std::optional<std::string> restore;
};

std::string_view usage();

/// Takes all of argv. Throws kInvalid unless it names exactly one thing to do.
Options parse_options(std::span<char*> arguments);

}  // namespace mayfly::vmm
