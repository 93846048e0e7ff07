// Finds a template by its name, whether it is built in or the caller's own.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/sandbox/services.h"

namespace mayfly::agent {

/// Returns null for a built-in one. Throws kNotFound if the tenant has no template of either kind.
const TenantTemplate* find_own(const Services& services, const std::string& tenant,
                               const std::string& name);

/// What a new VM starts from.
struct Origin {
  VmSpec spec;
  LayerStack stack;
  /// The built-in template that the stack was copied from, if any.
  std::shared_ptr<const Template> built_in;
  /// Whether the stack is a template's as it is, and was not baked for one sandbox.
  bool is_template = false;
};

Origin origin_of(const TenantTemplate& own);

/// The result's files are in the state folder. A built-in template is baked first if need be.
Task<Origin> find_origin(Services& services, const Caller& caller, const std::string& name,
                         std::optional<std::uint64_t> memory_bytes = std::nullopt);

/// Throws kInvalid for more than the host has.
void check_memory_fits(const Services& services, std::uint64_t memory_bytes);

}  // namespace mayfly::agent
