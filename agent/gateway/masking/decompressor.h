// Undoes the Content-Encoding of a reply, a bounded piece at a time.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace mayfly::agent::gateway {

class Decompressor {
 public:
  /// Of br and zstd, in the whole agent. Each may need 16 MiB, so no server is asked for them.
  static constexpr int kMaxWithLargeWindow = 32;

  /// `coding` is in lower case. Null if it means no compression. Refuses one that is unknown.
  static std::unique_ptr<Decompressor> make(std::string_view coding);

  virtual ~Decompressor() = default;

  /// Takes some of the front of `bytes`. The result is valid until the next call. Refuses damage.
  std::string_view take(std::string_view& bytes);

  /// Whether take() may give more with no further input.
  bool has_more() const { return has_more_; }

  /// Refuses input that has stopped short of its end.
  void require_whole() const;

 protected:
  struct Step {
    std::size_t read = 0;
    std::size_t written = 0;
    bool is_at_end = false;
    bool has_failed = false;
  };

 private:
  virtual Step step(std::string_view in, std::span<char> out) = 0;

  std::array<char, 32768> buffer_;
  bool has_more_ = false;
  bool is_at_end_ = true;
};

}  // namespace mayfly::agent::gateway
