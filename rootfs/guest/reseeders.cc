#include "rootfs/guest/reseeders.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <tuple>

#include "base/error.h"
#include "rootfs/guest/boot.h"
#include "rootfs/guest/defaults.h"

namespace mayfly::rootfs {
namespace {

/// Leads to the reseeders once a command has run. Until then Python takes the links to it for
/// missing files.
constexpr const char* kPythonLink = "/run/mayfly/python";

std::atomic<bool> reseeders_were_added = false;

void put_first(std::map<std::string, std::string>& env, const std::string& name,
               const std::string& item, char separator) {
  if (const auto images = default_variables().find(name); images != default_variables().end()) {
    env.insert(*images);
  }
  std::string& list = env[name];
  list = list.empty() ? item : item + separator + list;
}

}  // namespace

void link_reseeder_into_pythons() {
  namespace fs = std::filesystem;
  // Python 3.13 has PREFIX/lib/python313.zip first on its path, in every virtual environment and
  // even under -I. Hardly any build has that file, and a folder will do in its place.
  for (const char* libraries : {"/usr/lib", "/usr/local/lib"}) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(libraries, ignored)) {
      std::string name = entry.path().filename();
      if (name.starts_with("python3.") && fs::exists(entry.path() / "os.py", ignored)) {
        std::erase(name, '.');
        fs::create_symlink(kPythonLink, fs::path(libraries) / (name + ".zip"), ignored);
      }
    }
  }
}

void add_reseeders(std::map<std::string, std::string>& env) {
  static std::once_flag once;
  std::call_once(once, [] {
    std::ignore = ::symlink(kReseedersFolder, kPythonLink);
    reseeders_were_added = true;
  });
  put_first(env, "NODE_OPTIONS", fmt::format("--require={}/reseed.cjs", kReseedersFolder), ' ');
  put_first(env, "PYTHONPATH", kReseedersFolder, ':');
}

bool may_have_reseeders() { return reseeders_were_added; }

}  // namespace mayfly::rootfs
