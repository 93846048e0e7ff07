#include "api/wire/clipped_output.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

namespace mayfly::api {
namespace {

/// A UTF-8 character has up to three of these after its first byte.
constexpr int kMaxContinuations = 3;

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

std::size_t size_of_first(std::size_t characters, std::string_view text) {
  std::size_t size = 0;
  for (; characters > 0 && size < text.size(); --characters) {
    for (int i = 0; ++size < text.size() && i < kMaxContinuations && is_continuation(text[size]);
         ++i) {
    }
  }
  return size;
}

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
  return joined(std::string_view(head_).substr(0, head_size), tail);
}

bool ClippedOutput::is_longer_than(std::size_t characters) const {
  const std::string kept = head_ + tail_;
  return is_clipped() || size_of_first(characters, kept) < kept.size();
}

std::string ClippedOutput::text_of(std::size_t characters) const {
  std::string kept = head_ + tail_;
  if (!is_longer_than(characters)) {
    return kept;
  }
  const std::size_t half = characters / 2;
  std::size_t tail_start = kept.size();
  for (std::size_t count = 0; count < half && tail_start > 0; ++count) {
    for (int i = 0; --tail_start > 0 && i < kMaxContinuations && is_continuation(kept[tail_start]);
         ++i) {
    }
  }
  return joined(kept.substr(0, size_of_first(half, kept)), kept.substr(tail_start));
}

std::string ClippedOutput::joined(std::string_view head, std::string_view tail) const {
  return fmt::format("{}\n[mayfly: {} bytes left out]\n{}", head,
                     total_ - std::min<std::uint64_t>(total_, head.size() + tail.size()), tail);
}

std::string WholeCharacters::pass(std::string_view bytes) {
  std::string text = rest().append(bytes);
  for (std::size_t back = 1; back <= std::min<std::size_t>(3, text.size()); ++back) {
    // A first byte starts with as many ones as its character has bytes, and the others with one.
    const std::size_t ones = std::countl_one(static_cast<unsigned char>(text[text.size() - back]));
    if (ones > back && ones <= 4) {
      held_ = text.substr(text.size() - back);
      text.resize(text.size() - back);
    }
    if (ones != 1) {
      break;
    }
  }
  return text;
}

}  // namespace mayfly::api
