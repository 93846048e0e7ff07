// What the emulated host's first process does before and after its job.
#pragma once

#include <functional>
#include <string>

#include "base/fd.h"

namespace mayfly::agent::emulated {

/// Takes Machine::job and the other end of Running::link.
using Job = std::function<void(const std::string& job, base::Fd link)>;

/// Mounts what the machine was given, does the job, reports its failure on the console, and powers
/// the machine off. Anywhere else it throws, before it has touched anything.
[[noreturn]] void run_as_first_process(const Job& job);

}  // namespace mayfly::agent::emulated
