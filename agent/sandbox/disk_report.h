// What takes the disk, and what deleting it would free.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/async/task.h"
#include "agent/store/caller.h"

namespace mayfly::agent {

struct HostState;

/// A layer that several kinds share counts for the first of them, since that usually lasts longest.
enum class DiskKind : std::uint8_t {
  kTemplates,
  kSnapshots,
  kSandboxes,
  // Only the report for every tenant has these.
  kBuiltInTemplates,
  kAuditLog,
  kCache,
  kOther,
};

std::string_view name_of(DiskKind kind);

struct DiskReport {
  struct Total {
    /// Of the kind's items, if it has such.
    std::optional<std::size_t> count;
    /// No byte counts for two kinds.
    std::uint64_t bytes = 0;
    /// What deleting all of the kind's items would free, or pruning the cache.
    std::uint64_t freeable_bytes = 0;
  };
  /// A tenant's template, a snapshot or a sandbox.
  struct Item {
    DiskKind kind{};
    /// A template's is its name.
    std::string id;
    std::string tenant;
    /// Of its layers, shared or not.
    std::uint64_t bytes = 0;
    /// Of those that nothing else uses.
    std::uint64_t freeable_bytes = 0;
  };

  std::map<DiskKind, Total> kinds;
  /// Those that would free the most come first.
  std::vector<Item> items;
  /// What counts against the tenant's allowance, or for every tenant against the host's limit.
  std::uint64_t stored_bytes = 0;
  std::uint64_t stored_limit_bytes = 0;
  /// Only in the report for every tenant.
  std::optional<std::uint64_t> free_bytes;
};

/// `tenant` is a name or kEveryTenant, which the caller is known to reach. The files are examined
/// off the loop.
Task<DiskReport> report_disk(HostState& host, Caller caller, std::string tenant);

}  // namespace mayfly::agent
