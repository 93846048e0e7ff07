#include "agent/hosting/server_folders.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "agent/hosting/launch.h"

namespace mayfly::agent::hosting {
namespace {

/// /app for /app/dist/index.js. Empty if the file is the system's, or in a shared folder.
std::string folder_of_server(const std::string& file, const std::vector<Share>& shares) {
  const std::set<std::string_view> of_the_system = {"/bin",   "/dev",  "/etc",  "/home", "/lib",
                                                    "/lib64", "/proc", "/root", "/run",  "/sbin",
                                                    "/sys",   "/usr",  "/var"};
  const std::string path = std::filesystem::path(file).lexically_normal();
  const std::size_t end = path.find('/', 1);
  const bool is_shared = std::ranges::any_of(
      shares, [&](const Share& share) { return path.starts_with(share.path + "/"); });
  if (!path.starts_with('/') || end == std::string::npos || is_shared ||
      of_the_system.contains(path.substr(0, end))) {
    return "";
  }
  return path.substr(0, end);
}

}  // namespace

std::vector<std::string> writable_folders(const Spec& spec, const protocol::guest::Profile* image) {
  const Launch launch = plan_launch(spec.command);
  std::set<std::string> folders = {"/dev/shm", "/home/user", "/tmp", "/var/tmp", "/workspace"};
  folders.insert(spec.writable.begin(), spec.writable.end());
  folders.insert(launch.setup.empty() ? folder_of_server(launch.file, spec.shares)
                                      : kPackageFolder);
  // npm and pip install there. It holds thousands of files, each of which has to change owner.
  if (launch.setup.empty() && (!spec.setup.empty() || image != nullptr)) {
    folders.insert({"/opt", "/usr/local/lib"});
  }
  if (image != nullptr) {
    const auto folder = std::filesystem::path("/") / image->folder / "";
    folders.insert(folder.lexically_normal().parent_path());
    // Only the image knows where its user lives.
    folders.insert(image->user.empty() ? "" : "/home");
  }
  for (const Share& share : spec.shares) {
    folders.insert(share.is_writable ? share.path : "");
  }
  folders.erase("");
  folders.erase("/");
  return {folders.begin(), folders.end()};
}

}  // namespace mayfly::agent::hosting
