#include "fuzz/input.h"

#include <csignal>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  [[maybe_unused]] static const auto kIgnored = std::signal(SIGPIPE, SIG_IGN);
  mayfly::fuzz::Input input(data, size);
  mayfly::fuzz::fuzz(input);
  return 0;
}
