// The real agent, with mayfly-stand-in in place of mayfly-vmm. It shows what the agent itself
// costs, on any host. It runs no code, and `mayfly serve` has no way to become it.
#pragma once

#include <filesystem>
#include <string_view>

namespace mayfly::bench {

/// What the stand-in answers in place of any code's or command's output.
inline constexpr std::string_view kStandInOutput = "this is a stand-in, and it ran no code\n";

/// mayfly-bench's first argument for the function below.
inline constexpr std::string_view kStandInAgentCommand = "stand-in-agent";

/// Serves on a free loopback port until a signal stops it, as `mayfly serve` does. It then prints
/// the longest turn of its loop, in milliseconds. All of its files are in the state folder.
void serve_with_stand_ins(const std::filesystem::path& state_folder);

}  // namespace mayfly::bench
