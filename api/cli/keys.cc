// mayfly key: tenants' keys.

#include <ranges>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

std::string scopes_of(const base::Value& key) {
  std::string text;
  for (const base::Value& scope : key["scopes"].items()) {
    text += (text.empty() ? "" : ",") + scope.string();
  }
  return text;
}

Row key_row(const base::Value& key) {
  return {short_id(key["id"].string()), key["tenant"].string(), scopes_of(key),
          age_text(key["created_at"].string())};
}

}  // namespace

int create_key(const std::optional<std::string>& tenant, const std::vector<std::string>& scopes,
               Format format) {
  base::Json request = base::Json::object();
  if (tenant) {
    request["tenant"] = *tenant;
  }
  for (const std::string& list : scopes) {
    // An empty flag must not pass for none, which would give the default scopes.
    for (const auto scope : std::views::split(list.empty() ? " " : std::string_view(list), ',')) {
      request["scopes"].push_back(base::fold({scope.begin(), scope.end()}));
    }
  }
  const base::Value key = connect_to_agent().ask("POST", kKeys.path, base::to_json_text(request));
  if (format.json) {
    print_json(key.json());
    return 0;
  }
  show_message(
      base::printable(fmt::format("made {} for {}, with the scopes {}. It is shown only once",
                                  key["id"].string(), key["tenant"].string(), scopes_of(key)),
                      1000));
  print_line(key["key"].string());
  return 0;
}

int list_keys(Format format) {
  print_list(connect_to_agent().ask("GET", kKeys.path), format,
             {"ID", "TENANT", "SCOPES", "CREATED"}, key_row);
  return 0;
}

}  // namespace mayfly::api::cli
