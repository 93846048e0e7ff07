// The commands about the cache of kernels, images and baked templates.

#include <array>

#include <nlohmann/json.hpp>

#include "agent/templates/pruning.h"
#include "agent/templates/recipes.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/file.h"

namespace mayfly::api::cli {
namespace {

constexpr std::array<const char*, 3> kStalenessNames = {"abandoned", "outdated", "unused"};

/// Prints what it did unless JSON is wanted, and returns the same as JSON.
base::Json prune_local_cache(Format format) {
  const std::uint64_t limit = agent::make_config(agent::local_settings()).cache_bytes;
  const agent::Pruned pruned = agent::prune_cache(limit, agent::Pruning::kAllStale);

  base::Json removed = base::Json::array();
  Table table({"REMOVED", "WHY", "SIZE"});
  std::uint64_t freed = 0;
  for (const auto& [name, staleness, bytes] : pruned.removed) {
    const char* why = kStalenessNames.at(std::to_underlying(staleness));
    removed.push_back({{"name", name}, {"reason", why}, {"bytes", bytes}});
    table.add({name, why, size_text(bytes)});
    freed += bytes;
  }
  if (!format.json) {
    print(removed.empty() ? "" : table.take_text());
    print_line(fmt::format("Freed {}. {} holds {}, and its limit is {}.{}", size_text(freed),
                           agent::cache_folder().string(), size_text(pruned.bytes_left),
                           size_text(limit),
                           pruned.bytes_left > limit ? " All of that is needed." : ""));
  }
  return {{"removed", removed},
          {"freed_bytes", freed},
          {"bytes", pruned.bytes_left},
          {"limit_bytes", limit}};
}

agent::Task<> show_progress_of_kernel(std::string line) {
  show_status(line);
  co_return;
}

}  // namespace

void add_prune(Command& mayfly) {
  Command& command = mayfly.report("prune", "Remove what the cache no longer needs");
  auto& with_fleet = command.add<bool>("--fleet", "Also the files in S3 that no record names");
  command.examples({"mayfly prune"}, "It is safe while agents run. Sandboxes and snapshots stay.");
  command.action([&](Format format) {
    base::Json report;
    report["cache"] = prune_local_cache(format);
    if (with_fleet) {
      const base::Value store = connect_to_agent().ask("POST", "/v1/layers/collect");
      report["fleet"] = store.json();
      if (!format.json) {
        print_line(
            fmt::format("Removed {} files from the fleet's store.", store["removed"].number()));
      }
    }
    if (format.json) {
      print_json(report);
    }
  });
}

/// `cmake --install` runs this, so that no user has to compile Linux.
void add_export_kernel(Command& mayfly) {
  Command& command = mayfly.command("export-kernel", "");
  auto& folder = command.add<std::string>("DIR", "Where it goes");
  command.action([&](Format) {
    agent::Path built;
    agent::run_loop(
        agent::into(built, agent::build(agent::guest_kernel_recipe(), show_progress_of_kernel)));
    clear_status();
    std::filesystem::create_directories(folder);
    for (const char* name : {"vmlinux", "id"}) {
      base::replace_file(agent::Path(folder) / name, base::read_file(built / name, base::kGiB),
                         0644);
    }
  });
}

}  // namespace mayfly::api::cli
