// Runs tests/jail/probe.cc, or any other program, to its end.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/process.h"
#include "base/units.h"

namespace mayfly::tests {

struct Outcome {
  int status = 0;
  std::string output;  ///< Both streams.
};

inline Outcome run_to_end(base::Command command) {
  base::Pipe output = base::make_pipe();
  command.descriptors = {-1, output.writer.get(), output.writer.get()};
  base::Process process(command);
  output.writer = {};
  std::string text = base::read_all(output.reader.get(), base::kMiB, "a program's output");
  return {process.wait(), std::move(text)};
}

inline base::Command probe_command(std::string layer, std::string attempt,
                                   std::string argument = "") {
  static const auto kProgram =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("jail-probe");
  return {.argv = {kProgram, std::move(layer), std::move(attempt), std::move(argument)}};
}

/// "done", an errno in words, or the line that the probe died with.
inline std::string probe(std::string layer, std::string attempt, std::string argument = "") {
  return run_to_end(probe_command(std::move(layer), std::move(attempt), std::move(argument)))
      .output;
}

}  // namespace mayfly::tests
