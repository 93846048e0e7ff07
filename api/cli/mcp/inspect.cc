// mayfly mcp inspect: starts a server in a VM, and prints what it offers and what it tried to
// reach.

#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "api/cli/mcp/connection.h"
#include "api/cli/output.h"

namespace mayfly::api::cli {
namespace {

constexpr int kMaxPages = 100;

/// For what a server does by itself once it has had its handshake.
constexpr std::chrono::seconds kWatchTime{2};

struct Offer {
  const char* capability;
  const char* method;
  const char* key;
  const char* title;
};

constexpr std::array kOffers = {
    Offer{"tools", "tools/list", "tools", "Tools"},
    Offer{"prompts", "prompts/list", "prompts", "Prompts"},
    Offer{"resources", "resources/list", "resources", "Resources"},
    Offer{"resources", "resources/templates/list", "resourceTemplates", "Resource templates"}};

base::Json list_all(McpConnection& connection, const Offer& offer) {
  base::Json all = base::Json::array();
  std::string cursor;
  for (int page = 0; page == 0 || (page < kMaxPages && cursor.starts_with('"')); ++page) {
    const std::string result =
        connection.ask(offer.method, hosting::with_text_at("{}", {"cursor"}, cursor))
            .value_or("{}");
    for (const std::string_view item : hosting::items_of(hosting::text_at(result, {offer.key}))) {
      all.push_back(base::Json::parse(item));
    }
    cursor = hosting::text_at(result, {"nextCursor"});
  }
  return all;
}

/// As JSON in ASCII, which shows control characters, and text that is invisible or reversed.
std::string in_ascii(const base::Json& json, int indent = -1) {
  return json.dump(indent, ' ', true, base::Json::error_handler_t::replace);
}

void print_members(const base::Json& object, std::string_view margin) {
  for (const auto& member : object.items()) {
    const std::string key = in_ascii(member.key());
    print(
        fmt::format("{}{}: {}\n", margin, key.substr(1, key.size() - 2), in_ascii(member.value())));
  }
}

void print_findings(base::Json report) {
  print("Server\n");
  print_members(report["server"], "  ");
  for (const Offer& offer : kOffers) {
    print(fmt::format("\n{}: {}\n", offer.title, report[offer.key].size()));
    for (base::Json& item : report[offer.key]) {
      if (!item.is_object()) {
        item = {{"value", item}};
      }
      print(fmt::format("  {}\n", in_ascii(item["name"])));
      item.erase("name");
      print_members(item, "    ");
    }
  }
  print(fmt::format("\nTried to reach, and was denied: {}\n", report["denied"].size()));
  for (const base::Json& destination : report["denied"]) {
    print(fmt::format("  {}\n", in_ascii(destination)));
  }
}

}  // namespace

int inspect_mcp(McpOptions options, Format format) {
  // A fork would not repeat what the server tried as it started.
  options.no_snapshot = true;
  // Looking at a server must not touch the data that it keeps.
  options.isolation = "session";
  McpConnection connection{McpPlan(options)};
  const std::string handshake = connection.initialize();
  base::Json report = {{"server", base::Json::parse(handshake)}};
  for (const Offer& offer : kOffers) {
    const bool is_offered =
        !hosting::text_at(handshake, {"capabilities", offer.capability}).empty();
    report[offer.key] = is_offered ? list_all(connection, offer) : base::Json::array();
  }
  std::this_thread::sleep_for(kWatchTime);
  connection.ask("ping", "");
  report["denied"] = connection.denied();
  format.json ? print(in_ascii(report, 2) + "\n") : print_findings(std::move(report));
  return 0;
}

}  // namespace mayfly::api::cli
