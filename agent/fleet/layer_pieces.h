// Splits a file into compressed pieces, and joins them again. Pages of zeros are left out.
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

/// The size of a piece before compression.
inline constexpr std::size_t kMaxPiece = 8 * base::kMiB;

/// The piece that starts at `offset`, which is moved past it. Empty once only zeros are left.
std::string read_piece(const base::Fd& file, std::uint64_t& offset);

/// The file must have its full size already. Throws kCorrupt for a piece that does not fit in it.
void write_piece(const base::Fd& file, std::string_view piece);

}  // namespace mayfly::agent::fleet
