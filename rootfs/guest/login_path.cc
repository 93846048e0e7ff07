#include "rootfs/guest/login_path.h"

#include <filesystem>
#include <fstream>

#include <fmt/format.h>

namespace mayfly::rootfs {

void restore_path_after(const std::string& profile) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(profile, ignored)) {
    return;
  }
  std::ifstream file(profile);
  for (std::string line; std::getline(file, line);) {
    if (line.contains(kLoginPathVariable)) {
      return;
    }
  }
  // What the profile has added stays. One that only added needs no help.
  std::ofstream(profile, std::ios::app) << fmt::format(
      R"(
# Added by mayfly: the PATH of the image or the command comes first.
case ":$PATH:" in *":${{{0}:-$PATH}}:"*) ;; *) PATH="${0}:$PATH" ;; esac
)",
      kLoginPathVariable);
}

}  // namespace mayfly::rootfs
