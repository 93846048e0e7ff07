// Runs each part where it can run: on this machine's KVM, or else in an emulated host of its own.
#pragma once

#include "base/json.h"

namespace mayfly::bench {

/// `job` is from api/cli/bench/bench.cc. Returns the report, in which a part that failed has an
/// "error".
base::Json compare(const base::Value& job);

/// The emulated host's first process.
[[noreturn]] void serve_in_emulated_host();

}  // namespace mayfly::bench
