// The kernels that the emulated host can run. Each is a variant of its recipe.
#pragma once

#include <array>

#include "agent/templates/recipes.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {

/// Linux 6.12, and 6.1, which is like the many real hosts that have no KVM_PRE_FAULT_MEMORY.
inline std::array<Recipe, 2> emulated_host_recipes() {
  return {emulated_host_recipe(), Recipe{emulated_host_recipe().folder, "6.1"}};
}

/// A variable chooses, because the agent, the benchmark and the tests all start such a host.
inline Recipe chosen_emulated_host_recipe() {
  const auto [usual, old] = emulated_host_recipes();
  const std::string kernel = environment("MAYFLY_EMULATED_KERNEL").value_or("6.12");
  if (kernel != "6.12" && kernel != old.variant) {
    base::fail(base::ErrorKind::kInvalid, "MAYFLY_EMULATED_KERNEL must be 6.12 or 6.1, not \"{}\"",
               base::printable(kernel));
  }
  return kernel == old.variant ? old : usual;
}

}  // namespace mayfly::agent
