// Builds TLS hellos byte by byte, for tests and the fuzzer.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::tests {

inline std::string with_length(std::size_t width, std::string_view part) {
  std::string bytes;
  while (width-- > 0) {
    bytes += static_cast<char>(part.size() >> (8 * width));
  }
  return bytes.append(part);
}

inline std::string name_entry(std::string_view name) { return '\0' + with_length(2, name); }

inline std::string name_extension(std::string_view entries) {
  return std::string(2, '\0') + with_length(2, with_length(2, entries));
}

inline std::string hello_message(std::string_view extensions) {
  const std::string body = "\3\3" + std::string(32, 'r') + with_length(1, "session") +
                           with_length(2, "\x13\x01") + with_length(1, std::string(1, '\0')) +
                           with_length(2, extensions);
  return "\1" + with_length(3, body);
}

inline std::string in_records(std::string_view message, std::size_t most = 16384) {
  std::string wire;
  for (std::size_t at = 0; at < message.size(); at += most) {
    wire += "\x16\3\1" + with_length(2, message.substr(at, most));
  }
  return wire;
}

inline std::string hello_for(std::string_view name) {
  return in_records(hello_message(name_extension(name_entry(name))));
}

}  // namespace mayfly::tests
