#include "rootfs/guest/defaults.h"

#include <unistd.h>

#include <filesystem>
#include <tuple>

#include "rootfs/guest/boot.h"
#include "rootfs/guest/command.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

struct Defaults {
  std::string workspace = kWorkspace;
  std::map<std::string, std::string> variables = {{"HOME", "/root"},
                                                  {"LANG", "C.UTF-8"},
                                                  {"PATH", std::string(kSearchPath)},
                                                  // Output has to stream, and to survive a timeout.
                                                  {"PYTHONUNBUFFERED", "1"},
                                                  {"USER", "root"}};
};

Defaults& defaults() {
  static Defaults current;
  return current;
}

/// Returns its path without links.
std::string make_workspace(const std::string& folder) {
  if (!make_folders(folder)) {
    fail_on_path("make the working folder", folder, errno);
  }
  std::string real = std::filesystem::canonical(folder);
  // Every call would search the whole disk for its artifacts.
  if (real == "/") {
    return kWorkspace;
  }
  // If the image keeps something there, it stays.
  if (real != kWorkspace && ::rmdir(kWorkspace) == 0) {
    std::ignore = ::symlink(real.c_str(), kWorkspace);
  }
  return real;
}

}  // namespace

const std::string& workspace() { return defaults().workspace; }

const std::map<std::string, std::string>& default_variables() { return defaults().variables; }

void adopt_defaults(const protocol::guest::Profile& profile, const Account& account) {
  auto& [folder, variables] = defaults();
  variables["HOME"] = account.home;
  variables["USER"] = account.name;
  for (const auto& [name, value] : profile.env) {
    variables[name] = value;
  }
  folder = make_workspace(profile.folder.empty() ? kWorkspace : "/" + profile.folder);
  std::filesystem::current_path(folder);
  // Code's results are the files that it makes here.
  if (account.user != 0) {
    std::ignore = ::chown(".", account.user, account.group);
  }
}

}  // namespace mayfly::rootfs
