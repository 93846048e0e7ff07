#include "base/random.h"

#include <sys/random.h>

#include <vector>

#include "base/error.h"

namespace mayfly::base {

void fill_random(std::span<std::byte> buffer) {
  while (!buffer.empty()) {
    const ssize_t count =
        retry_interrupted([&] { return ::getrandom(buffer.data(), buffer.size(), 0); });
    buffer = buffer.subspan(check(count, "cannot get random bytes"));
  }
}

std::string random_hex(std::size_t bytes) {
  std::vector<std::byte> buffer(bytes);
  fill_random(buffer);
  std::string text;
  for (const std::byte byte : buffer) {
    text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  }
  return text;
}

}  // namespace mayfly::base
