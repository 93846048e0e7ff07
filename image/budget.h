// The limits on an image, which bound the time, memory and disk that converting it can take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/units.h"

namespace mayfly::image {

inline constexpr std::size_t kMaxLayers = 256;
inline constexpr std::size_t kMaxDocumentBytes = 4 * base::kMiB;
inline constexpr std::size_t kMaxHeaderBytes = 4 * base::kMiB;
inline constexpr std::size_t kMaxDepth = 128;
inline constexpr std::uint64_t kMaxDiskBytes = 1024 * base::kGiB;

// Linux and ext4 set these.
inline constexpr std::size_t kBlockBytes = 4096;
inline constexpr std::size_t kMaxNameBytes = 255;
inline constexpr std::size_t kMaxPathBytes = 4095;
inline constexpr std::size_t kMaxSymlinksInPath = 40;
inline constexpr std::uint32_t kMaxLinks = 65'000;

class Allowance {
 public:
  Allowance(std::uint64_t limit, std::string_view unit) : limit_(limit), unit_(unit) {}

  void spend(std::uint64_t amount) {
    if (amount > limit_ - spent_) {
      base::fail(base::ErrorKind::kTooLarge, "the image has more than the limit of {} {}", limit_,
                 unit_);
    }
    spent_ += amount;
  }

 private:
  std::uint64_t limit_;
  std::string_view unit_;
  std::uint64_t spent_ = 0;
};

/// Shared by all layers. What a later layer removes has still been paid for.
struct Budget {
  Allowance fetched_bytes{64 * base::kGiB, "bytes to fetch"};
  /// Includes tar headers, and the holes in sparse files.
  Allowance unpacked_bytes{64 * base::kGiB, "bytes when unpacked"};
  /// Includes whiteouts, and folders that a path only implies.
  Allowance entries{2'000'000, "entries"};
  Allowance path_bytes{512 * base::kMiB, "bytes of paths"};
};

}  // namespace mayfly::image
