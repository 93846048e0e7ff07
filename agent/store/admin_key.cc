#include "agent/store/admin_key.h"

#include <algorithm>

#include <openssl/crypto.h>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

constexpr const char* kKeyFile = "admin.key";

std::string checked(std::string_view key, std::string_view source) {
  if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
    base::fail(base::ErrorKind::kInvalid, "the key in {} must be one word of ASCII", source);
  }
  return std::string(key);
}

}  // namespace

std::optional<std::string> key_from_environment() {
  const auto key = environment("MAYFLY_API_KEY");
  return key ? std::optional(checked(*key, "MAYFLY_API_KEY")) : std::nullopt;
}

std::optional<std::string> saved_key(const Path& state_folder) {
  const Path file = state_folder / kKeyFile;
  if (!exists(file)) {
    return std::nullopt;
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = base::read_file(file, base::kPageSize);
  text.erase(0, text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  return checked(base::trim(text), file.string());
}

std::string admin_key(const Path& state_folder) {
  if (auto key = key_from_environment()) {
    return *std::move(key);
  }
  if (auto key = saved_key(state_folder)) {
    return *std::move(key);
  }
  std::string key = "mf-" + base::random_hex(24);
  base::replace_file(state_folder / kKeyFile, key + "\n");
  return key;
}

bool is_same_key(std::string_view given, std::string_view right) {
  return given.size() == right.size() &&
         ::CRYPTO_memcmp(given.data(), right.data(), right.size()) == 0;
}

}  // namespace mayfly::agent
