// mayfly export-kernel, which `cmake --install` runs so that no user has to compile Linux.

#include "agent/templates/recipes.h"
#include "api/cli/commands.h"
#include "api/cli/status_line.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

agent::Task<> show_progress_of_kernel(std::string line) {
  show_status(line);
  co_return;
}

}  // namespace

int export_kernel(const std::string& folder) {
  agent::Path built;
  agent::run_loop(
      agent::into(built, agent::build(agent::guest_kernel_recipe(), show_progress_of_kernel)));
  clear_status();
  std::filesystem::create_directories(folder);
  for (const char* name : {"vmlinux", "id"}) {
    base::replace_file(agent::Path(folder) / name, base::read_file(built / name, base::kGiB), 0644);
  }
  return 0;
}

}  // namespace mayfly::api::cli
