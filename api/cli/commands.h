// The commands of `mayfly`. Each returns its exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.h"

namespace mayfly::api::cli {

/// The exit status when mayfly itself fails, as with `docker run` and `timeout`.
inline constexpr int kOwnFailure = 125;

struct RunOptions {
  std::optional<std::string> code;
  std::optional<std::string> file;
  std::vector<std::string> args;
  std::optional<std::string> language;
  std::optional<std::string> template_name;
  std::optional<double> timeout_seconds;
  std::vector<std::string> env;
  std::vector<std::string> put;
  std::optional<std::string> out;
  bool json = false;
};

int run(const RunOptions& options);

struct ServeOptions {
  std::optional<std::string> config_file;
  agent::Settings flags;
  /// Started by another command: takes a free port, ends when idle, and reports its start.
  bool background = false;
};

int serve(const ServeOptions& options);
[[noreturn]] void serve_in_emulated_host();

int doctor(bool json);

struct BenchOptions {
  unsigned runs = 30;
  bool json = false;
};

int bench(const BenchOptions& options);

}  // namespace mayfly::api::cli
