// The commands that look after this machine: doctor, prune and export-kernel.

#include <unistd.h>

#include <array>
#include <functional>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/config/host.h"
#include "agent/runtime/cgroups.h"
#include "agent/runtime/networks.h"
#include "agent/runtime/process_spawner.h"
#include "agent/store/state_folder.h"
#include "agent/templates/catalog.h"
#include "agent/templates/pruning.h"
#include "agent/templates/recipes.h"
#include "api/cli/commands.h"
#include "api/cli/host_settings.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/file.h"
#include "base/process.h"

namespace mayfly::api::cli {
namespace {

using agent::local_config;
using agent::Path;
using base::ErrorKind;

/// Enough to build the kernel and both images, and to bake them.
constexpr std::uint64_t kEnoughFreeBytes = 6 * base::kGiB;

constexpr const char* kMadeInside = "made inside the emulated host; see the agent's log";

struct Finding {
  std::string text;
  bool is_warning = false;
};

struct Checklist {
  Format format;
  base::Json rows = base::Json::array();
  bool healthy = true;

  /// Adds a row. `look` throws if mayfly cannot work like this.
  void check(const std::string& name, const std::function<Finding()>& look) {
    std::string status = "failed";
    Finding finding;
    try {
      finding = look();
      status = finding.is_warning ? "warning" : "ok";
    } catch (const std::exception& error) {
      finding.text = error.what();
      healthy = false;
    }
    add(name, status, finding.text);
  }

  void add(const std::string& name, const std::string& status, const std::string& detail,
           const std::string& remedy = "") {
    rows.push_back({{"name", name}, {"status", status}, {"detail", detail}});
    if (!remedy.empty()) {
      rows.back()["remedy"] = remedy;
    }
    if (!format.json) {
      fmt::print("{:<8} {:<19} {}\n", status, name, detail);
      fmt::print("{}", remedy.empty() ? "" : fmt::format("{:<28} Remedy: {}\n", "", remedy));
    }
  }
};

bool is_emulated() { return agent::choose_accel(local_config().accel) == agent::Accel::kEmulated; }

Finding check_config() {
  local_config();
  const Path file = agent::default_config_file();
  return {exists(file) ? file.string() : "none at " + file.string()};
}

Finding check_accel() {
  if (!is_emulated()) {
    return {"hardware KVM"};
  }
  return {fmt::format("{} ({})", agent::kEmulatedWarning,
                      agent::kvm_obstacle().value_or("the config asks for it")),
          true};
}

Finding check_programs() {
  std::vector<std::string> needed = {"mmdebstrap", "mke2fs"};
  if (!agent::is_prebuilt(agent::guest_kernel_recipe())) {
    needed.insert(needed.end(), {"make", "gcc", "flex", "bison", "bc"});
  }
  if (is_emulated()) {
    needed.insert(needed.end(), {"qemu-system-x86_64", "busybox", "cpio", "modinfo", "apt-get"});
  }
  if (::geteuid() != 0) {
    needed.emplace_back("newuidmap");
  }
  std::erase_if(needed, [](const auto& name) { return base::find_program(name).has_value(); });
  if (!needed.empty()) {
    base::fail(ErrorKind::kNotFound, "missing: {}. In a checkout, scripts/setup installs them",
               fmt::join(needed, " "));
  }
  return {"all installed"};
}

Finding check_folder(const Path& folder) {
  Path nearest = folder;
  while (!exists(nearest)) {
    nearest = nearest.parent_path();
  }
  base::check(::access(nearest.c_str(), W_OK), "cannot write to {}", nearest.string());
  const std::uint64_t free = space(nearest).available;
  return {fmt::format("{}, {} GiB free", folder.string(), free / base::kGiB),
          free < kEnoughFreeBytes};
}

Finding check_built(const agent::Recipe& recipe) {
  if (agent::is_prebuilt(recipe)) {
    return {"installed"};
  }
  return {exists(agent::output_of(recipe)) ? "built" : "will be built on first use"};
}

Finding check_agent() {
  if (const auto url = agent::environment("MAYFLY_API")) {
    const base::Value health = connect_to_agent().ask("GET", "/healthz");
    return {fmt::format("{} answers, with accel {}", *url, health["accel"].string())};
  }
  const auto running = agent::find_agent(local_config().state_dir);
  return {running ? fmt::format("process {}, {}", running->pid, running->url.value_or("not ready"))
                  : "not running; the next call starts it"};
}

Finding check_cgroups() {
  try {
    return {"on: " + agent::CgroupTree().controllers()};
  } catch (const base::Error& error) {
    return {fmt::format("off for an agent started from here: {}", error.what()), true};
  }
}

Finding check_network() {
  if (is_emulated()) {
    return {kMadeInside};
  }
  agent::TaskGroup background;
  agent::Networks networks(background);
  std::string obstacle;
  agent::run_loop(background.during(agent::into(obstacle, networks.obstacle())));
  if (!obstacle.empty()) {
    return {"sandboxes will have none: " + obstacle, true};
  }
  return {"a namespace for each sandbox"};
}

/// Starts a VMM, since only then is it known which protections there are to report.
void check_protections(Checklist& list) {
  try {
    if (is_emulated()) {
      list.check("jail", [] { return Finding{kMadeInside}; });
      return;
    }
    for (const auto& each :
         agent::find_protections({.jailed = !local_config().dangerously_skip_jail})) {
      list.check(each.name, [&] {
        return Finding{(each.is_on ? "on: " : "off: ") + each.detail, !each.is_on};
      });
    }
    list.check("cgroup limits", check_cgroups);
  } catch (const base::Error& error) {
    list.check("jail", [&]() -> Finding { throw error; });
  }
}

/// A setting that only VMs on hardware KVM would feel is a note while they are emulated.
void check_settings_of_host(Checklist& list) try {
  const agent::Config config = local_config();
  const auto running = agent::find_agent(config.state_dir);
  std::error_code hidden;
  const HostToCheck host{
      .process = running && running->pid > 0 ? std::to_string(running->pid) : "self",
      .state_folder = weakly_canonical(config.state_dir, hidden),
      .cache_folder = weakly_canonical(agent::cache_folder(), hidden),
      .memory_bytes = config.memory_bytes.value_or(agent::host_memory_bytes() / 4 * 3),
      .rings_are_locked = rings_count_as_locked()};
  const bool has_kvm = config.accel != agent::Accel::kEmulated && !agent::kvm_obstacle();
  for (const auto& [name, detail, remedy, affects_emulated_host] : check_host_settings(host)) {
    const bool is_felt = has_kvm || affects_emulated_host;
    if (remedy.empty() || is_felt) {
      list.add(name, remedy.empty() ? "ok" : "warning", detail, remedy);
    } else {
      list.add(name, "note", "with hardware KVM: " + detail, remedy);
    }
  }
} catch (const base::Error& error) {
  list.check("host settings", [&]() -> Finding { throw error; });
}

constexpr std::array<const char*, 3> kStalenessNames = {"abandoned", "outdated", "unused"};

/// Prints what it did unless JSON is wanted, and returns the same as JSON.
base::Json prune_local_cache(Format format) {
  const std::uint64_t limit = local_config().cache_bytes;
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

void add_doctor(Command& mayfly) {
  Command& command = mayfly.report("doctor", "Check this machine");
  command.examples({"mayfly doctor"}, "It names each setting that costs speed, and changes none.");
  command.action([&](Format format) {
    Checklist list{format};
    list.check("config", check_config);
    list.check("accel", check_accel);
    list.check("programs", check_programs);
    list.check("state", [] { return check_folder(local_config().state_dir); });
    list.check("cache", [] { return check_folder(agent::cache_folder()); });
    list.check("kernel", [] { return check_built(agent::guest_kernel_recipe()); });
    for (const agent::Definition& each : agent::read_catalog()) {
      list.check(each.name, [&] { return check_built(agent::image_recipe(each.name)); });
    }
    check_protections(list);
    list.check("network", check_network);
    check_settings_of_host(list);
    list.check("agent", check_agent);
    if (format.json) {
      print_json({{"healthy", list.healthy}, {"checks", list.rows}});
    }
    return list.healthy ? 0 : 1;
  });
}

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
    Path built;
    agent::run_loop(
        agent::into(built, agent::build(agent::guest_kernel_recipe(), show_progress_of_kernel)));
    clear_status();
    std::filesystem::create_directories(folder);
    for (const char* name : {"vmlinux", "id"}) {
      base::replace_file(Path(folder) / name, base::read_file(built / name, base::kGiB), 0644);
    }
  });
}

}  // namespace mayfly::api::cli
