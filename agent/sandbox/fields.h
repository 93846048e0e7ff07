// Fields that several requests have. Each reader throws kInvalid, naming the field.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "agent/config/config.h"
#include "agent/gateway/network_options.h"
#include "base/json.h"

namespace mayfly::agent {

/// The arguments and variables of one program, which Linux limits together.
class ExecStrings {
 public:
  const std::string& admit(const base::Value& value, std::string_view name = {});

 private:
  std::size_t total_ = 0;
};

std::map<std::string, std::string> read_env(const base::Value& body, ExecStrings strings = {});

/// "egress", "secrets" and "network".
NetworkOptions read_network_options(const base::Value& body);

/// "timeout_seconds", or the default.
std::chrono::milliseconds read_timeout(const base::Value& body, const Limits& limits);

std::size_t read_output_limit(const base::Value& body, const Limits& limits);
bool wants_base64(const base::Value& body);

/// Empty if it is missing.
std::string read_text(const base::Value& body, std::string_view key);

/// Whether the field holds `other` instead of `usual`, which is its default.
bool read_choice(const base::Value& body, std::string_view key, std::string_view usual,
                 std::string_view other);

/// A list of absolute folders. The result is normalized and sorted, and has each folder once.
std::vector<std::string> read_writable(const base::Value& list);

/// Whether a guest could take it for a path.
bool is_path(std::string_view text);

/// Whether a JSON string can carry the text unchanged.
bool is_utf8(std::string_view text);

/// A command line from which bash makes exactly these words.
std::string shell_line(const std::vector<std::string>& words);

}  // namespace mayfly::agent
