// Cuts a file into compressed pieces, and puts it together again. Pages of zeros are left out.
//
// A piece is one zstd frame. It holds runs, each of which is its offset in the file and its size,
// in 8 bytes each, and then its bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/units.h"

namespace mayfly::agent::fleet {

/// Before compression.
inline constexpr std::size_t kMaxPiece = 8 * base::kMiB;

/// The piece that starts at `offset`, which is moved past it. Empty once only zeros are left.
std::string cut_piece(const base::Fd& file, std::uint64_t& offset);

/// Into a file that has its full size. Throws kCorrupt for a piece that does not fit in that.
void paste_piece(const base::Fd& file, std::string_view piece);

}  // namespace mayfly::agent::fleet
