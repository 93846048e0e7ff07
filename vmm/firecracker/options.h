// The flags that mayfly-vmm shares with Firecracker.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "vmm/firecracker/config.h"
#include "vmm/firecracker/http.h"

namespace mayfly::vmm::firecracker {

struct Options {
  std::optional<std::string> api_sock;
  std::optional<std::string> config_file;
  bool no_api = false;
  std::optional<std::string> id;
  LoggerConfig logger;
  std::optional<std::string> metrics_path;
  std::size_t max_body_size = kDefaultMaxBodySize;
};

}  // namespace mayfly::vmm::firecracker
