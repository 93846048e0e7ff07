// Finds a template by its name, whether it is built in or the caller's own.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/sandbox/services.h"

namespace mayfly::agent {

/// Null for a built-in one. Throws kNotFound if the tenant has no template of either kind.
const TenantTemplate* find_own(const Services& services, const std::string& tenant,
                               const std::string& name);

/// Throws in the same way.
std::uint64_t memory_of(const Services& services, const std::string& tenant,
                        const std::string& name);

/// What a new VM starts from.
struct Origin {
  VmSpec spec;
  LayerStack stack;
  /// Set if that is what the stack was copied from.
  std::shared_ptr<const Template> built_in;
};

Origin origin_of(const TenantTemplate& own);

/// With its files in the state folder. A built-in one is baked if need be, for this much memory.
Task<Origin> find_origin(Services& services, const Caller& caller, const std::string& name,
                         std::optional<std::uint64_t> memory_bytes = std::nullopt);

/// Throws kInvalid for more than the host has.
void check_memory_fits(const Services& services, std::uint64_t memory_bytes);

}  // namespace mayfly::agent
