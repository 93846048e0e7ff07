// Remembers each tool's definition from the first time that it was seen.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/services.h"

namespace mayfly::api::mcp {

using agent::Task;

/// Lines for the first places where two JSON texts differ, in ASCII. Empty if they mean the same.
std::string difference_between(std::string_view before, std::string_view after);

class Pins {
 public:
  static constexpr std::size_t kMaxBytesInSet = 4 * base::kMiB;

  struct Key {
    std::string tenant;
    std::string server;
    /// Servers offer different tools to different clients.
    std::string capabilities;
  };

  struct Findings {
    /// The difference for each tool that has changed.
    std::map<std::string, std::string> changed;
    /// Pinned just now, beside older ones.
    std::vector<std::string> added;
  };

  /// Definitions as JSON, by the tools' names.
  using Tools = std::multimap<std::string, std::string>;

  explicit Pins(agent::Services& services);

  /// Pins those that are new.
  Task<Findings> check(Key key, const Tools& tools);

  /// Whatever the capabilities.
  Task<> forget(Key key);

 private:
  struct Set {
    Key key;
    std::map<std::string, std::string> tools;
    agent::Quotas::Share share;
  };

  Task<> keep(std::string id, Set set);
  Task<> remove(std::string id);

  agent::Services& services_;
  std::map<std::string, Set> sets_;
  agent::Turns turns_;
};

}  // namespace mayfly::api::mcp
