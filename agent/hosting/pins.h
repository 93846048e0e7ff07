// Remembers each definition that a server has given, from the first time that it was seen.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "agent/runtime/quotas.h"
#include "agent/store/store.h"

namespace mayfly::agent::hosting {

/// The start of a JSON text, in ASCII, since text can hide among invisible characters.
std::string quoted_in_ascii(std::string_view json);

/// Lines for the first places where two JSON texts differ, in ASCII. Empty if they mean the same.
std::string difference_between(std::string_view before, std::string_view after);

struct Comparison {
  /// Lines as difference_between gives them.
  std::string contradictions;
  bool has_new_fields = false;
};

/// Holds a definition to those that other kinds of client were given, of which there is at least
/// one. Fields may come and go with a revision or a capability, but each must have a value that it
/// had before, and nothing that had no description may gain one.
Comparison compare_across_clients(const std::set<std::string_view>& others,
                                  std::string_view definition);

/// Definitions by name, by list.
using PinnedLists = std::map<std::string, std::map<std::string, std::string>>;

class Pins {
 public:
  static constexpr std::size_t kMaxBytesInSet = 4 * base::kMiB;

  struct Key {
    std::string tenant;
    std::string server;
    /// A digest of the revision and the capabilities. Servers offer more to some kinds of client.
    std::string client_kind;
  };

  /// As JSON, by name.
  using Definitions = std::multimap<std::string, std::string>;

  struct Offer {
    /// Such as "tools". Its first offer to a kind of client has to be whole.
    std::string list;
    Definitions definitions;
    /// The others are pinned too, but their changes are not reported. Nothing means all.
    std::optional<std::set<std::string>> chosen;
    /// Whether the user has accepted whatever has no pin for this kind of client.
    bool accepts_new = false;

    bool is_chosen(const std::string& name) const { return !chosen || chosen->contains(name); }
  };

  struct Findings {
    /// The difference for each that has changed. If there is one, nothing has been pinned.
    std::map<std::string, std::string> changed;
    /// Those that have appeared since the first offer to this kind of client. They are not pinned.
    std::set<std::string> withheld;
    /// Pinned just now beside older pins, and new or with new fields.
    std::set<std::string> added;
  };

  /// Throws kCorrupt for a record from a newer release.
  Pins(Store& store, Quotas& quotas);

  bool has_seen(const Key& key, const std::string& list) const;

  Task<Findings> check(Key key, const Offer& offer);

  /// Has the server's next offers pinned anew, for every kind of client.
  Task<> reset(Key key);

 private:
  struct Set {
    Key key;
    PinnedLists lists;
    /// The pins from before the last reset. This kind of client may still be given those, so that
    /// accepting a server's text for one kind does not refuse its text for another.
    PinnedLists earlier;
    Quotas::Share share;
  };

  Task<> keep(std::string id, Set set, Quotas::Check check);
  Task<> remove(std::string id);

  Store& store_;
  Quotas& quotas_;
  std::map<std::string, Set> sets_;
  AsyncMutex mutex_;
};

}  // namespace mayfly::agent::hosting
