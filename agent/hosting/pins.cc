#include "agent/hosting/pins.h"

#include <ranges>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/sandbox/records.h"
#include "base/error.h"

namespace mayfly::agent::hosting {
namespace {

constexpr const char* kPinsKind = "mcp-pins";
/// A record of version 1 has no "version", and "tools" in place of "lists" and "earlier".
constexpr std::uint64_t kPinsVersion = 2;

std::string record_id(const Pins::Key& key) {
  return sha256(key.tenant + "\n" + key.server + "\n" + key.client_kind);
}

Strings read_pins(const base::Value& object) {
  Strings pins;
  for (const auto& [name, definition] : object.members()) {
    pins[name] = definition.string();
  }
  return pins;
}

PinnedLists read_lists(const base::Value& object) {
  PinnedLists lists;
  for (const auto& [name, pins] : object.members()) {
    lists[name] = read_pins(pins);
  }
  return lists;
}

std::uint64_t weight_of_lists(const PinnedLists& lists) {
  std::uint64_t bytes = 0;
  for (const Strings& pins : lists | std::views::values) {
    bytes += weight_of(pins);
  }
  return bytes;
}

/// Null if there is none.
const std::string* find_pin(const PinnedLists& lists, const std::string& list,
                            const std::string& name) {
  const auto pins = lists.find(list);
  return pins != lists.end() && pins->second.contains(name) ? &pins->second.at(name) : nullptr;
}

std::string change_from(const std::string& pin, const std::string& definition) {
  return pin == definition ? "" : difference_between(pin, definition);
}

/// What no other kind of client has been given counts as all new fields.
Comparison compare_with_others(const std::vector<const Strings*>& others, const std::string& name,
                               const std::string& definition) {
  std::set<std::string_view> theirs;
  for (const Strings* pins : others) {
    if (const auto pin = pins->find(name); pin != pins->end()) {
      theirs.insert(pin->second);
    }
  }
  return theirs.empty() ? Comparison{.has_new_fields = true}
                        : compare_across_clients(theirs, definition);
}

}  // namespace

Pins::Pins(Store& store, Quotas& quotas) : store_(store), quotas_(quotas) {
  for (const base::Value& record : store_.load(kPinsKind)) {
    const auto version = record.find("version");
    if (version && version->integer<std::uint64_t>() > kPinsVersion) {
      base::fail(base::ErrorKind::kCorrupt,
                 "the pins of MCP servers were stored by a newer release of mayfly. Use that one");
    }
    Set& set = sets_[record["id"].string()];
    set.key = {record["tenant"].string(), record["server"].string(),
               record["capabilities"].string()};
    if (version) {
      set.lists = read_lists(record["lists"]);
      set.earlier = read_lists(record["earlier"]);
    } else {
      set.lists["tools"] = read_pins(record["tools"]);
    }
    set.share = quotas_.take_record_bytes(set.key.tenant,
                                          weight_of_lists(set.lists) + weight_of_lists(set.earlier),
                                          Quotas::Check::kNo);
  }
}

bool Pins::has_seen(const Key& key, const std::string& list) const {
  const auto set = sets_.find(record_id(key));
  return set != sets_.end() && set->second.lists.contains(list);
}

Task<Pins::Findings> Pins::check(Key key, const Offer& offer) {
  const AsyncMutex::Lock lock = co_await mutex_.lock();
  const std::string id = record_id(key);
  const Set none;
  const Set& own = sets_.contains(id) ? sets_.at(id) : none;
  const bool is_first = !own.lists.contains(offer.list);
  std::vector<const Strings*> others;
  for (const Set& set : sets_ | std::views::values) {
    if (set.key.tenant == key.tenant && set.key.server == key.server &&
        set.key.client_kind != key.client_kind && set.lists.contains(offer.list)) {
      others.push_back(&set.lists.at(offer.list));
    }
  }

  Findings findings;
  PinnedLists fresh;
  for (const auto& [name, definition] : offer.definitions) {
    const std::string* pin = find_pin(own.lists, offer.list, name);
    // A list may have a name twice.
    pin = pin != nullptr ? pin : find_pin(fresh, offer.list, name);
    const std::string* earlier = find_pin(own.earlier, offer.list, name);
    std::string change;
    if (pin != nullptr) {
      change = change_from(*pin, definition);
    } else if (earlier != nullptr && change_from(*earlier, definition).empty()) {
      fresh[offer.list][name] = definition;
    } else {
      Comparison comparison = compare_with_others(others, name, definition);
      if (!offer.accepts_new && !comparison.contradictions.empty()) {
        change = std::move(comparison.contradictions);
      } else if (!offer.accepts_new && !is_first) {
        findings.withheld.insert(name);
      } else {
        fresh[offer.list][name] = definition;
        if (comparison.has_new_fields && !(is_first && others.empty())) {
          findings.added.insert(name);
        }
      }
    }
    if (!change.empty() && offer.is_chosen(name)) {
      findings.changed[name] = std::move(change);
    }
  }
  if (!findings.changed.empty()) {
    findings.added.clear();
  } else if (is_first || !fresh.empty()) {
    Set next{std::move(key), own.lists, own.earlier};
    for (const std::string& name : fresh[offer.list] | std::views::keys) {
      next.earlier[offer.list].erase(name);
    }
    next.lists[offer.list].merge(fresh[offer.list]);
    co_await uninterrupted(keep(id, std::move(next), Quotas::Check::kYes));
  }
  co_return findings;
}

Task<> Pins::reset(Key key) {
  const AsyncMutex::Lock lock = co_await mutex_.lock();
  for (auto next = sets_.begin(); next != sets_.end();) {
    const auto& [id, set] = *next++;
    if (set.key.tenant != key.tenant || set.key.server != key.server) {
      continue;
    }
    // A kind of client that has not come since the last reset is forgotten.
    if (set.lists.empty()) {
      co_await uninterrupted(remove(id));
    } else {
      Set unpinned{.key = set.key, .earlier = set.lists};
      co_await uninterrupted(keep(id, std::move(unpinned), Quotas::Check::kNo));
    }
  }
}

Task<> Pins::keep(std::string id, Set set, Quotas::Check check) {
  const std::uint64_t bytes = weight_of_lists(set.lists);
  if (bytes > kMaxBytesInSet) {
    base::fail(base::ErrorKind::kTooLarge, "the server's definitions are over {} MiB",
               kMaxBytesInSet / base::kMiB);
  }
  set.share =
      quotas_.take_record_bytes(set.key.tenant, bytes + weight_of_lists(set.earlier), check);
  const base::Json record = {{"version", kPinsVersion},
                             {"id", id},
                             {"tenant", set.key.tenant},
                             {"server", set.key.server},
                             {"capabilities", set.key.client_kind},
                             {"lists", set.lists},
                             {"earlier", set.earlier}};
  Store::Change change{kPinsKind, id, base::to_json_text(record)};
  co_await store_.commit(std::move(change));
  sets_[id] = std::move(set);
}

Task<> Pins::remove(std::string id) {
  Store::Change change{kPinsKind, id};
  co_await store_.commit(std::move(change));
  sets_.erase(id);
}

}  // namespace mayfly::agent::hosting
