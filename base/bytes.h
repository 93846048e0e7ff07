// Views of plain objects and text as bytes, for formats whose layout is a struct's.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>

namespace mayfly::base {

template <typename T>
concept Plain = std::is_trivially_copyable_v<T>;

template <Plain T>
std::span<const std::byte> bytes_of(const T& object) {
  return {reinterpret_cast<const std::byte*>(&object), sizeof(T)};
}

template <Plain T>
std::span<std::byte> writable_bytes_of(T& object) {
  return {reinterpret_cast<std::byte*>(&object), sizeof(T)};
}

inline std::span<const std::byte> bytes_in(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace mayfly::base
