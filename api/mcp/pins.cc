#include "api/mcp/pins.h"

#include <climits>

#include <fmt/format.h>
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

/// nlohmann's own diff has no limit, and takes quadratic time over some pairs.
void add_differences(const base::Json& before, const base::Json& after, const std::string& place,
                     std::vector<std::string>& lines) {
  if (lines.size() >= kMaxDifferences) {
    return;
  }
  if (!before.is_object() || !after.is_object()) {
    if (before != after) {
      lines.push_back(fmt::format("  - {0}: {1}\n  + {0}: {2}\n", quoted_in_ascii(place),
                                  quoted_in_ascii(before), quoted_in_ascii(after)));
    }
    return;
  }
  static const base::Json kAbsent;
  const auto descend = [&](const std::string& name, const base::Json& old, const base::Json& now) {
    add_differences(old, now, (place + "/" + name.substr(0, NAME_MAX)).substr(0, NAME_MAX), lines);
  };
  for (const auto& old : before.items()) {
    descend(old.key(), old.value(), after.contains(old.key()) ? after[old.key()] : kAbsent);
  }
  for (const auto& now : after.items()) {
    if (!before.contains(now.key())) {
      // A name is text for the model too, whatever its value.
      descend(now.key(), now.value().is_null() ? "absent" : kAbsent, now.value());
    }
  }
}

}  // namespace

std::string difference_between(std::string_view before, std::string_view after) {
  std::vector<std::string> lines;
  add_differences(base::Json::parse(before), base::Json::parse(after), "", lines);
  return fmt::format("{}", fmt::join(lines, ""));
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
