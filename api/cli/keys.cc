// mayfly key: tenants' keys.

#include <ranges>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

std::string scopes_of(const base::Value& key) {
  return fmt::to_string(fmt::join(key["scopes"].strings(), ","));
}

Row key_row(const base::Value& key) {
  return {short_id(key["id"].string()), key["tenant"].string(), scopes_of(key),
          age_text(key["created_at"].string())};
}

void add_key_create(Command& keys) {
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
}

void add_key_list(Command& keys) {
  Command& command = keys.list("ls", "List keys");
  command.examples({"mayfly key ls --json"});
  command.action([&](Format format) {
    print_list(connect_to_agent().ask("GET", kKeys.path), format,
               {"ID", "TENANT", "SCOPES", "CREATED"}, key_row);
  });
}

}  // namespace

void add_keys(Command& mayfly) {
  Command& keys = mayfly.command("key", "Make, list and revoke tenants' keys");
  keys.examples({"mayfly key create --tenant acme", "mayfly key ls"});
  add_key_create(keys);
  add_key_list(keys);
  add_for_each(keys, "revoke,rm", "Revoke keys", kKeys).examples({"mayfly key revoke key-5d1e"});
}

}  // namespace mayfly::api::cli
