#include "api/http/clipped_output.h"

#include <algorithm>

#include <fmt/core.h>

namespace mayfly::api::http {
namespace {

/// A UTF-8 character has up to three of these after its first byte.
constexpr int kMaxContinuations = 3;

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace

void ClippedOutput::append(std::string_view bytes) {
  total_ += bytes.size();
  // The head has one byte to spare, which shows whether its last character is whole.
  const std::size_t for_head = std::min(bytes.size(), limit_ / 2 + 1 - head_.size());
  head_ += bytes.substr(0, for_head);
  tail_ += bytes.substr(for_head);
  if (tail_.size() > 2 * limit_) {
    tail_.erase(0, tail_.size() - limit_);
  }
}

std::string ClippedOutput::text() const {
  if (!is_clipped()) {
    return head_ + tail_;
  }
  std::size_t head_size = limit_ / 2;
  for (int i = 0; i < kMaxContinuations && head_size > 0 && is_continuation(head_[head_size]);
       ++i) {
    --head_size;
  }
  std::string_view tail = std::string_view(tail_).substr(tail_.size() - (limit_ - limit_ / 2));
  for (int i = 0; i < kMaxContinuations && !tail.empty() && is_continuation(tail.front()); ++i) {
    tail.remove_prefix(1);
  }
  return fmt::format("{}\n[mayfly: {} bytes left out]\n{}", head_.substr(0, head_size),
                     total_ - head_size - tail.size(), tail);
}

}  // namespace mayfly::api::http
