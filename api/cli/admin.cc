// The operator's commands: tenants' keys and a fleet's hosts.

#include <ranges>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

std::string scopes_of(const base::Value& key) {
  return fmt::to_string(fmt::join(key["scopes"].strings(), ","));
}

Row key_row(const base::Value& key) {
  return {short_id(key["id"].string()), key["tenant"].string(), scopes_of(key),
          age_text(key["created_at"].string())};
}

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

void add_keys(Command& mayfly) {
  Command& keys = mayfly.command("key", "Make, list and revoke tenants' keys");
  keys.examples({"mayfly key create --tenant acme", "mayfly key ls"});

  Command& command = keys.report("create", "Make a key, and print it");
  auto& tenant = command.add<OptionalText>("--tenant NAME", "Whose it is (your own tenant)");
  auto& scopes = command.add<Words>("--scope,--scopes NAME,...",
                                    "run, sandboxes, egress or admin (run,sandboxes)");
  command.examples({"key=$(mayfly key create --tenant acme --scope run)"});
  command.action([&](Format format) {
    base::Json request = base::Json::object();
    set_if_given(request, "tenant", tenant);
    for (const std::string& list : scopes) {
      // An empty flag must not pass for none, which would give the default scopes.
      for (const auto scope : std::views::split(list.empty() ? " " : std::string_view(list), ',')) {
        request["scopes"].push_back(base::fold({scope.begin(), scope.end()}));
      }
    }
    const base::Value key = connect_to_agent().ask("POST", kKeys.path, base::to_json_text(request));
    if (format.json) {
      print_json(key.json());
      return;
    }
    show_message(
        base::printable(fmt::format("made {} for {}, with the scopes {}. It is shown only once",
                                    key["id"].string(), key["tenant"].string(), scopes_of(key)),
                        1000));
    print_line(key["key"].string());
  });

  Command& listing = keys.list("ls", "List keys");
  listing.examples({"mayfly key ls --json"});
  listing.action([](Format format) {
    print_list(connect_to_agent().ask("GET", kKeys.path), format,
               {"ID", "TENANT", "SCOPES", "CREATED"}, key_row);
  });
  add_for_each(keys, "revoke,rm", "Revoke keys", kKeys).examples({"mayfly key revoke key-5d1e"});
}

void add_hosts_and_drain(Command& mayfly) {
  Command& listing = mayfly.report("hosts", "List the hosts of a fleet");
  listing.examples({"mayfly hosts"});
  listing.action([](Format format) {
    print_list(connect_to_agent().ask("GET", "/v1/hosts"), format,
               {"NAME", "URL", "STATUS", "SANDBOXES", "MEMORY", "CPU"}, host_row);
  });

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
