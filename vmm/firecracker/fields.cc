#include "vmm/firecracker/fields.h"

#include <linux/limits.h>
#include <net/if.h>

#include <algorithm>
#include <cctype>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace mayfly::vmm::firecracker {
namespace {

using base::Value;

constexpr std::size_t kMaxIdSize = 64;

bool is_off(const base::Json& json) {
  if (json.is_boolean()) {
    return !json.get<bool>();
  }
  return json.is_string() ? base::fold(json.get<std::string>()) == "none" : json.empty();
}

/// Firecracker takes a bucket with no size, or no refill time, for no limit.
bool limits_anything(const Value& bucket) {
  bucket.allow_only({"size", "refill_time", "one_time_burst"});
  return bucket["size"].integer<std::uint64_t>() != 0 &&
         bucket["refill_time"].integer<std::uint64_t>() != 0;
}

}  // namespace

bool is_id(std::string_view text) {
  return !text.empty() && text.size() <= kMaxIdSize &&
         std::ranges::all_of(text, [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
         });
}

std::string read_id(const Value& field) {
  if (!is_id(field.string())) {
    field.reject("must be from 1 to 64 letters, digits, underscores and hyphens");
  }
  return field.string();
}

std::string read_path(const Value& field) {
  const std::string& path = field.string();
  if (path.empty() || path.size() >= PATH_MAX || path.contains('\0')) {
    field.reject("must be a path: from 1 to 4095 bytes, with no NUL character");
  }
  return path;
}

std::string read_tap_name(const Value& field) {
  // The kernel would take a name with '%' for a pattern, and pick a tap of its own.
  const auto is_allowed = [](unsigned char letter) {
    return std::isgraph(letter) != 0 && letter != '/' && letter != ':' && letter != '%';
  };
  const std::string_view name = base::trim(field.string());
  if (name.empty() || name.size() >= IFNAMSIZ || !std::ranges::all_of(name, is_allowed)) {
    field.reject("must name a tap: from 1 to 15 characters, with no space, '/', ':' or '%'");
  }
  return std::string(name);
}

std::string_view read_word(const Value& field, std::initializer_list<std::string_view> words) {
  std::string choices;
  for (const std::string_view word : words) {
    if (base::fold(word) == base::fold(field.string())) {
      return word;
    }
    choices.append(choices.empty() ? "" : " or ").append(word);
  }
  field.reject("must be " + choices);
}

bool read_flag(const Value& body, std::string_view key) {
  const auto field = body.find(key);
  return field && field->boolean();
}

std::vector<Value> read_list(const Value& body, std::string_view key) {
  const auto field = body.find(key);
  return field ? field->items() : std::vector<Value>();
}

void require_off(const Value& body, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const auto field = body.find(key); field && !is_off(field->json())) {
      field->reject("is not supported by mayfly-vmm. Leave it out");
    }
  }
}

void require_no_rate_limit(const Value& body, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const auto limiter = body.find(key)) {
      limiter->allow_only({"bandwidth", "ops"});
      for (const char* kind : {"bandwidth", "ops"}) {
        if (const auto bucket = limiter->find(kind); bucket && limits_anything(*bucket)) {
          limiter->reject("is not supported by mayfly-vmm. Leave it out");
        }
      }
    }
  }
}

}  // namespace mayfly::vmm::firecracker
