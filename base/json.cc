#include "base/json.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace mayfly::base {
namespace {

constexpr std::size_t kMaxQuotedBytes = 200;

/// Builds a document from the parser's events, and stops at the limits before they cost anything.
class Builder {
 public:
  Builder(Json& root, std::string_view what, std::size_t max_values)
      : root_(root), what_(what), max_values_(max_values) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(Json::binary(std::move(value))); }
  bool start_object(std::size_t) { return open(Json::object()); }
  bool start_array(std::size_t) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& key) {
    key_ = std::move(key);
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) {
    std::string_view detail = error.what();
    // The parser goes on to quote the token, which may be a secret.
    detail = detail.substr(0, std::min(detail.find("; last read"), detail.find(" parsing '")));
    fail(ErrorKind::kInvalid, "{} is malformed: {}", what_,
         detail.substr(detail.find("] ") + 2, kMaxQuotedBytes));
  }

 private:
  Json* add(Json value) {
    if (++values_ > max_values_) {
      fail(ErrorKind::kTooLarge, "{} holds more than {} values", what_, max_values_);
    }
    Json& place = open_.empty()              ? root_
                  : open_.back()->is_array() ? open_.back()->emplace_back()
                                             : (*open_.back())[key_];
    place = std::move(value);
    return &place;
  }

  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      fail(ErrorKind::kInvalid, "{} is nested more than {} levels deep", what_, kMaxJsonDepth);
    }
    open_.push_back(add(std::move(container)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json& root_;
  std::string_view what_;
  std::size_t max_values_;
  std::vector<Json*> open_;
  std::string key_;
  std::size_t values_ = 0;
};

/// nlohmann recurses once per chunk of an indefinite-length string, out of the Builder's sight, so
/// a long run of such heads would overflow the stack. We never write indefinite lengths or tags.
void refuse_indefinite_lengths(std::string_view bytes, std::string_view what,
                               std::size_t max_values) {
  // The Builder stops before any later head, since a value has at most one key.
  for (std::size_t heads = 0; !bytes.empty() && heads <= 2 * max_values + 2; ++heads) {
    const unsigned head = static_cast<unsigned char>(bytes.front());
    const unsigned major = head >> 5;
    const unsigned minor = head & 31;
    if (minor > 27) {
      fail(ErrorKind::kInvalid, "{} is malformed: it holds an item of indefinite length", what);
    }
    const std::string_view argument = bytes.substr(1, minor < 24 ? 0 : 1U << (minor - 24));
    std::uint64_t length = minor < 24 ? minor : 0;
    for (const char byte : argument) {
      length = length << 8 | static_cast<unsigned char>(byte);
    }
    bytes.remove_prefix(1 + argument.size());
    if (major == 2 || major == 3) {
      bytes.remove_prefix(std::min<std::uint64_t>(length, bytes.size()));
    }
  }
}

std::shared_ptr<const Json> parse(std::string_view input, Json::input_format_t format,
                                  std::string_view what, std::size_t max_values) {
  auto root = std::make_shared<Json>();
  Builder builder(*root, what, max_values);
  Json::sax_parse(input, &builder, format);
  return root;
}

}  // namespace

std::string to_json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string to_cbor(const Json& json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

Value::Value(std::shared_ptr<const Json> json, std::string name, bool is_root)
    : json_(std::move(json)), name_(std::move(name)), is_root_(is_root) {}

Value Value::parse_json(std::string_view text, std::string_view what, std::size_t max_values) {
  // nlohmann takes a NUL for the end of the text, and would ignore the rest.
  if (text.contains('\0')) {
    fail(ErrorKind::kInvalid, "{} is malformed: it holds a NUL byte. JSON must be UTF-8", what);
  }
  return {parse(text, Json::input_format_t::json, what, max_values), std::string(what), true};
}

Value Value::parse_cbor(std::string_view bytes, std::string_view what, std::size_t max_values) {
  refuse_indefinite_lengths(bytes, what, max_values);
  return {parse(bytes, Json::input_format_t::cbor, what, max_values), std::string(what), true};
}

std::optional<Value> Value::find(std::string_view key) const {
  const auto found = object().find(key);
  if (found == json_->end() || found->is_null()) {
    return std::nullopt;
  }
  return child(*found, name_of_member(key));
}

Value Value::operator[](std::string_view key) const {
  if (auto member = find(key)) {
    return *std::move(member);
  }
  fail(ErrorKind::kInvalid, "\"{}\" is missing", name_of_member(key));
}

void Value::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const auto& [key, value] : object().items()) {
    if (!value.is_null() && std::ranges::find(keys, key) == keys.end()) {
      std::string known;
      for (const std::string_view each : keys) {
        known += fmt::format("{}{}", known.empty() ? "" : ", ", each);
      }
      fail(ErrorKind::kInvalid, "\"{}\" is not a supported field. {}", name_of_member(key),
           known.empty() ? "There are none" : "The fields are: " + known);
    }
  }
}

std::vector<std::pair<std::string, Value>> Value::members() const {
  std::vector<std::pair<std::string, Value>> members;
  for (const auto& [key, value] : object().items()) {
    members.emplace_back(key, child(value, name_of_member(key)));
  }
  return members;
}

std::vector<Value> Value::items() const {
  if (!json_->is_array()) {
    reject("must be a list");
  }
  std::vector<Value> items;
  for (const Json& item : *json_) {
    items.push_back(child(item, fmt::format("{}[{}]", is_root_ ? "" : name_, items.size())));
  }
  return items;
}

std::vector<std::string> Value::strings() const {
  std::vector<std::string> strings;
  for (const Value& item : items()) {
    strings.push_back(item.string());
  }
  return strings;
}

bool Value::boolean() const {
  if (!json_->is_boolean()) {
    reject("must be true or false");
  }
  return json_->get<bool>();
}

double Value::number() const {
  if (!json_->is_number() || !std::isfinite(json_->get<double>())) {
    reject("must be a number");
  }
  return json_->get<double>();
}

const std::string& Value::string() const {
  if (!json_->is_string()) {
    reject("must be a string");
  }
  return json_->get_ref<const std::string&>();
}

std::string_view Value::binary() const {
  if (!json_->is_binary()) {
    reject("must be bytes");
  }
  const auto& bytes = json_->get_binary();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void Value::reject(std::string_view complaint) const {
  const std::string_view quote = is_root_ ? "" : "\"";
  fail(ErrorKind::kInvalid, "{0}{1}{0} {2}", quote, name_, complaint);
}

const Json& Value::object() const {
  if (!json_->is_object()) {
    reject("must be an object");
  }
  return *json_;
}

std::string Value::name_of_member(std::string_view key) const {
  key = key.substr(0, kMaxQuotedBytes);
  return is_root_ ? std::string(key) : fmt::format("{}.{}", name_, key);
}

Value Value::child(const Json& json, std::string name) const {
  return {std::shared_ptr<const Json>(json_, &json), std::move(name), false};
}

std::uint64_t Value::integer_between(std::uint64_t min, std::uint64_t max) const {
  if (!json_->is_number_unsigned() || json_->get<std::uint64_t>() < min ||
      json_->get<std::uint64_t>() > max) {
    reject(fmt::format("must be a whole number from {} to {}", min, max));
  }
  return json_->get<std::uint64_t>();
}

}  // namespace mayfly::base
