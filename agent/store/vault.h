// Encrypts secrets and variables for the store, under a key in the state folder that is made at
// first use.
#pragma once

#include <string>
#include <string_view>

#include "agent/store/folders.h"

namespace mayfly::agent {

class Vault {
 public:
  explicit Vault(const Path& state_folder);
  /// Under 32 bytes that come from elsewhere.
  static Vault with_key(std::string key);

  /// Returns printable text that carries its version, and opens only for the same `owner`. `text`
  /// must not be empty.
  std::string seal_text(std::string text, std::string_view owner);

  /// Throws kCorrupt.
  std::string open_text(std::string_view sealed, std::string_view owner);

 private:
  const std::string& key();

  Path key_file_;
  std::string key_;
};

}  // namespace mayfly::agent
