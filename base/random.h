// Random bytes from the kernel, fit for keys.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace mayfly::base {

void fill_random(std::span<std::byte> buffer);

/// That many random bytes, as twice as many lower-case hex digits.
std::string random_hex(std::size_t bytes);

}  // namespace mayfly::base
