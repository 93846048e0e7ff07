// Reads JSON and CBOR from people and programs that we do not trust. Errors name the field.
//
// Only nlohmann's forward declarations come with this header: the full one is slow to compile, and
// code that merely reads fields does not need it.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace mayfly::base {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonValues = 250'000;

/// Text for a reply or a file. Bytes that are not UTF-8 become U+FFFD.
std::string to_json_text(const Json& json, int indent = -1);
std::string to_cbor(const Json& json);

/// A value in a parsed document, which knows its own name, such as "drives[0].path_on_host".
/// An accessor that does not fit the value throws kInvalid.
class Value {
 public:
  /// `what` names the document in errors. A byte order mark is skipped. A document is refused as
  /// soon as it passes `max_values`, which so bounds the cost of all that is done with it.
  static Value parse_json(std::string_view text, std::string_view what,
                          std::size_t max_values = kMaxJsonValues);
  static Value parse_cbor(std::string_view bytes, std::string_view what,
                          std::size_t max_values = kMaxJsonValues);

  /// A member of an object. One that is null counts as missing.
  std::optional<Value> find(std::string_view key) const;
  Value operator[](std::string_view key) const;

  /// Refuses, by name, a member that is not among `keys`.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  std::vector<std::pair<std::string, Value>> members() const;
  std::vector<Value> items() const;
  std::vector<std::string> strings() const;

  bool boolean() const;
  double number() const;
  const std::string& string() const;
  std::string_view binary() const;

  template <std::unsigned_integral T>
  T integer(T min = 0, T max = std::numeric_limits<T>::max()) const {
    return static_cast<T>(integer_between(min, max));
  }

  const Json& json() const { return *json_; }

  /// Throws "<name> <complaint>", as in reject("must be even").
  [[noreturn]] void reject(std::string_view complaint) const;

 private:
  Value(std::shared_ptr<const Json> json, std::string name, bool is_root);

  const Json& object() const;
  std::string name_of_member(std::string_view key) const;
  Value child(const Json& json, std::string name) const;
  std::uint64_t integer_between(std::uint64_t min, std::uint64_t max) const;

  std::shared_ptr<const Json> json_;
  std::string name_;
  bool is_root_;
};

}  // namespace mayfly::base
