// Readers for the kinds of field that Firecracker's documents share. Each throws kInvalid.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace mayfly::vmm::firecracker {

/// Letters, digits, '_' and '-', from 1 to 64 of them.
bool is_id(std::string_view text);

std::string read_id(const base::Value& field);
std::string read_path(const base::Value& field);
std::string read_tap_name(const base::Value& field);

/// One of `words`, spelled as it is there, whatever its case in the field.
std::string_view read_word(const base::Value& field, std::initializer_list<std::string_view> words);

// A missing field is false, or an empty list.
bool read_flag(const base::Value& body, std::string_view key);
std::vector<base::Value> read_list(const base::Value& body, std::string_view key);

/// For features that we lack. Clients send their fields unasked, so each may be there if it is
/// false, "None" or empty.
void require_off(const base::Value& body, std::initializer_list<std::string_view> keys);
void require_no_rate_limit(const base::Value& body, std::initializer_list<std::string_view> keys);

}  // namespace mayfly::vmm::firecracker
