// The state file: everything in a snapshot that is neither memory nor disk, as one CBOR document
// behind a header with a version and a checksum.
#pragma once

#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/units.h"

namespace mayfly::snapshot {

inline constexpr std::uint64_t kMaxStateSize = 16 * base::kMiB;

/// Fills an empty file, and syncs it.
void write_state(const base::Fd& file, std::string_view document);

/// The document. Throws kCorrupt unless the file is exactly as it was written.
std::string read_state(const base::Fd& file);

}  // namespace mayfly::snapshot
