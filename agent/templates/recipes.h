// Builds kernels and images on first use, and keeps them in the cache.
//
// A recipe is a folder in share/mayfly with a program `build [VARIANT] OUT`, which fills the empty
// folder OUT, reports progress on stdout and logs to stderr.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/store/folders.h"

namespace mayfly::agent {

/// Reports a line of progress to a person who is waiting.
using Progress = std::function<Task<>(std::string)>;

/// A Progress that reports nothing.
inline Task<> quietly(std::string) { co_return; }

struct Recipe {
  std::string folder;
  std::string variant;  ///< Empty for a recipe that builds only one thing.
};

inline Recipe guest_kernel_recipe() { return {.folder = "guest-kernel"}; }
inline Recipe emulated_host_recipe() { return {.folder = "emulated-host"}; }

inline Recipe image_recipe(std::string template_name) {
  return {.folder = "templates", .variant = std::move(template_name)};
}

/// Whether the recipe's output was installed with the programs, so that `build` only copies it.
bool is_prebuilt(const Recipe& recipe);

/// Names a cache entry "<label>-<hash>", after everything that went into it.
std::string cache_name(std::string_view label, const std::vector<std::string>& inputs);

/// Where the output is once it has been built. Its file `id` differs from one build to the next.
Path output_of(const Recipe& recipe);

/// Returns output_of(recipe), built by this process or another if it was missing or damaged.
Task<Path> build(Recipe recipe, Progress progress);

/// The checksum that `build` stored for a file in its output.
std::uint64_t recorded_checksum(const Path& file);

/// Either `build`, or a function that has it run on another machine.
using Builder = std::function<Task<Path>(Recipe, Progress)>;

}  // namespace mayfly::agent
