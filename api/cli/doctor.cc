// mayfly doctor: what this machine has, what it lacks, and what to do about that.

#include <unistd.h>

#include <functional>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/config/host.h"
#include "agent/runtime/cgroups.h"
#include "agent/runtime/networks.h"
#include "agent/runtime/process_spawner.h"
#include "agent/store/state_folder.h"
#include "agent/templates/catalog.h"
#include "agent/templates/recipes.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "base/error.h"
#include "base/json.h"
#include "base/process.h"

namespace mayfly::api::cli {
namespace {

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
    rows.push_back({{"name", name}, {"status", status}, {"detail", finding.text}});
    if (!format.json) {
      fmt::print("{:<8} {:<17} {}\n", status, name, finding.text);
    }
  }
};

agent::Config local_config() { return agent::make_config(agent::local_settings()); }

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
  std::erase_if(needed,
                [](const std::string& name) { return base::find_program(name).has_value(); });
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

}  // namespace

void add_doctor(Command& mayfly) {
  Command& command = mayfly.report("doctor", "Check this machine");
  command.examples({"mayfly doctor"});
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
    list.check("agent", check_agent);
    if (format.json) {
      fmt::print("{}\n", base::to_json_text({{"healthy", list.healthy}, {"checks", list.rows}}, 2));
    }
    return list.healthy ? 0 : 1;
  });
}

}  // namespace mayfly::api::cli
