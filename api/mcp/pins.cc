#include "api/mcp/pins.h"

#include <nlohmann/json.hpp>

#include "agent/digest.h"
#include "agent/sandboxes/records.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr const char* kPinsKind = "mcp-pins";
constexpr std::size_t kMaxDifferences = 20;
constexpr std::size_t kMaxQuotedBytes = 2000;

/// In ASCII, since text can hide among invisible characters.
std::string quoted_in_ascii(const base::Json& json) {
  return base::printable(json.dump(-1, ' ', true), kMaxQuotedBytes);
}

}  // namespace

std::string difference_between(std::string_view before, std::string_view after) {
  const base::Json old = base::Json::parse(before);
  std::string lines;
  for (std::size_t count = 0;
       const base::Json& step : base::Json::diff(old, base::Json::parse(after))) {
    if (++count > kMaxDifferences) {
      return lines + "  and more\n";
    }
    const std::string place = quoted_in_ascii(step["path"]);
    if (step["op"] != "add") {
      const base::Json::json_pointer pointer(step["path"].get<std::string>());
      lines += fmt::format("  - {}: {}\n", place, quoted_in_ascii(old.at(pointer)));
    }
    if (step["op"] != "remove") {
      lines += fmt::format("  + {}: {}\n", place, quoted_in_ascii(step["value"]));
    }
  }
  return lines;
}

Pins::Pins(agent::Services& services) : services_(services) {
  for (const base::Value& record : services_.store.load(kPinsKind)) {
    Set& set = sets_[record["id"].string()];
    set.key = {record["tenant"].string(), record["server"].string(),
               record["capabilities"].string()};
    for (const auto& [name, definition] : record["tools"].members()) {
      set.tools[name] = definition.string();
    }
    set.share = services_.quotas.take_record_bytes(set.key.tenant, agent::weight_of(set.tools),
                                                   agent::Quotas::Check::kNo);
  }
}

Task<Pins::Findings> Pins::check(Key key, const Tools& tools) {
  const agent::Turns::Turn turn = co_await turns_.take();
  const std::string id = agent::sha256(key.tenant + "\n" + key.server + "\n" + key.capabilities);
  const auto known = sets_.find(id);
  Set next{std::move(key), known == sets_.end() ? agent::Strings() : known->second.tools};
  Findings findings;
  for (const auto& [name, definition] : tools) {
    const auto [pin, is_new] = next.tools.emplace(name, definition);
    if (is_new) {
      findings.added.push_back(name);
    } else if (pin->second != definition) {
      if (std::string lines = difference_between(pin->second, definition); !lines.empty()) {
        findings.changed[name] = std::move(lines);
      }
    }
  }
  if (!findings.changed.empty() || findings.added.empty()) {
    findings.added.clear();
    co_return findings;
  }
  if (known == sets_.end()) {
    findings.added.clear();
  }
  co_await agent::uninterrupted(keep(id, std::move(next)));
  co_return findings;
}

Task<> Pins::forget(Key key) {
  const agent::Turns::Turn turn = co_await turns_.take();
  for (auto next = sets_.begin(); next != sets_.end();) {
    const auto& [id, set] = *next++;
    if (set.key.tenant == key.tenant && set.key.server == key.server) {
      co_await agent::uninterrupted(remove(id));
    }
  }
}

Task<> Pins::keep(std::string id, Set set) {
  const std::uint64_t bytes = agent::weight_of(set.tools);
  if (bytes > kMaxBytesInSet) {
    base::fail(base::ErrorKind::kTooLarge, "the server's tool definitions are over {} MiB",
               kMaxBytesInSet / base::kMiB);
  }
  set.share = services_.quotas.take_record_bytes(set.key.tenant, bytes);
  const base::Json record = {{"id", id},
                             {"tenant", set.key.tenant},
                             {"server", set.key.server},
                             {"capabilities", set.key.capabilities},
                             {"tools", set.tools}};
  agent::Store::Change change{kPinsKind, id, base::to_json_text(record)};
  co_await services_.store.commit(std::move(change));
  sets_[id] = std::move(set);
}

Task<> Pins::remove(std::string id) {
  agent::Store::Change change{kPinsKind, id};
  co_await services_.store.commit(std::move(change));
  sets_.erase(id);
}

}  // namespace mayfly::api::mcp
