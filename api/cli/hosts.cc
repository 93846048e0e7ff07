// The commands about a fleet's hosts.

#include <nlohmann/json.hpp>

#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

Row host_row(const base::Value& host) {
  const auto size = [&](std::string_view key) {
    return size_text(host[key].integer<std::uint64_t>() * base::kMiB);
  };
  return {host["name"].string(),
          host["url"].string(),
          host["draining"].boolean() ? "draining" : "ready",
          fmt::format("{}", host["sandboxes"].number()),
          size("used_mb") + " of " + size("memory_mb"),
          host["cpu"].string().substr(0, 8)};
}

}  // namespace

void add_hosts(Command& mayfly) {
  Command& command = mayfly.report("hosts", "List the hosts of a fleet");
  command.examples({"mayfly hosts"});
  command.action([&](Format format) {
    print_list(connect_to_agent().ask("GET", "/v1/hosts"), format,
               {"NAME", "URL", "STATUS", "SANDBOXES", "MEMORY", "CPU"}, host_row);
  });
}

void add_drain(Command& mayfly) {
  Command& command = mayfly.report("drain", "Move a host's persistent sandboxes to the others");
  auto& host = command.add<std::string>("HOST", "Its name");
  auto& undo = command.add<bool>("--undo", "Let it take sandboxes again");
  command.examples({"mayfly drain node-2", "mayfly drain node-2 --undo"},
                   "The host takes no new sandbox until --undo, or until its agent restarts.");
  command.action([&](Format format) {
    const std::string path = fmt::format("/v1/hosts/{}/drain", url_encoded(base::fold(host)));
    Client client = connect_to_agent();
    if (undo) {
      client.request("DELETE", path);
      return 0;
    }
    const base::Value reply = client.ask("POST", path);
    if (format.json) {
      print_json(reply.json());
    } else {
      for (const auto& [id, new_host] : reply["moved"].members()) {
        print_line(fmt::format("{} is on {}", id, new_host.string()));
      }
      for (const auto& [id, reason] : reply["failures"].members()) {
        show_message(base::printable(fmt::format("{} stays: {}", id, reason.string()), 2000));
      }
    }
    return reply["failures"].members().empty() ? 0 : kOwnFailure;
  });
}

}  // namespace mayfly::api::cli
