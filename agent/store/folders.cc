#include "agent/store/folders.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

Path home_folder() {
  if (const auto home = environment("HOME")) {
    return *home;
  }
  if (const passwd* user = ::getpwuid(::getuid())) {
    return user->pw_dir;
  }
  base::fail(base::ErrorKind::kSystem, "cannot find your home folder. Set HOME");
}

/// The XDG specification says to ignore a relative path.
Path xdg_folder(const char* variable, const char* under_home) {
  const Path folder = environment(variable).value_or("");
  return (folder.is_absolute() ? folder : home_folder() / under_home) / "mayfly";
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || base::trim(value).empty()) {
    return std::nullopt;
  }
  return std::string(base::trim(value));
}

Path expand_home(std::string_view path) {
  return path.starts_with("~/") ? home_folder() / path.substr(2) : Path(path);
}

Path install_folder() {
  static const Path kFolder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  return kFolder;
}

Path share_folder() { return install_folder() / "share/mayfly"; }

Path cache_folder() { return xdg_folder("XDG_CACHE_HOME", ".cache"); }

Path default_state_folder() {
  const auto folder = environment("MAYFLY_STATE_DIR");
  return folder ? std::filesystem::absolute(*folder) : xdg_folder("XDG_STATE_HOME", ".local/state");
}

Path default_config_file() { return xdg_folder("XDG_CONFIG_HOME", ".config") / "config.toml"; }

void make_private_folder(const Path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder.parent_path(), ignored);
  if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) {
    base::fail_errno("cannot make the folder {}", folder.string());
  }
}

DraftFolder::DraftFolder(Path path) : path_(std::move(path)) {
  std::filesystem::remove_all(path_);
  std::filesystem::create_directories(path_);
}

DraftFolder::~DraftFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace mayfly::agent
