#include "agent/fleet/layer_pieces.h"

#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"

namespace mayfly::agent::fleet {
namespace {

using base::kPageSize;

constexpr std::string_view kPieceSource = "a layer";
constexpr std::size_t kReadSize = 256 * base::kKiB;
constexpr int kFastest = 1;

struct RunHeader {
  std::uint64_t offset;
  std::uint64_t size;
};

void add_runs(std::string& runs, std::uint64_t offset, std::string_view bytes) {
  static constexpr std::array<char, kPageSize> kZeros{};
  const auto is_zero_at = [&](std::size_t at) {
    const std::string_view page = bytes.substr(at, kPageSize);
    return std::memcmp(page.data(), kZeros.data(), page.size()) == 0;
  };
  for (std::size_t start = 0, end = 0; start < bytes.size(); start = end + kPageSize) {
    for (end = start; end < bytes.size() && !is_zero_at(end);) {
      end += kPageSize;
    }
    if (const std::string_view run = bytes.substr(start, end - start); !run.empty()) {
      const RunHeader header{offset + start, run.size()};
      runs.append(base::as_text(base::bytes_of(header))).append(run);
    }
  }
}

}  // namespace

std::string read_piece(const base::Fd& file, std::uint64_t& offset) {
  const std::uint64_t size = base::file_size(file, kPieceSource);
  std::string runs;
  std::string bytes;
  while (offset < size && runs.size() + 2 * kReadSize <= kMaxPiece) {
    const off_t data = ::lseek(file.get(), static_cast<off_t>(offset), SEEK_DATA);
    if (data < 0 && errno == ENXIO) {
      break;
    }
    // Reads start at whole multiples, so the pieces do not depend on where the file has holes.
    offset = base::check(data, "cannot read {}", kPieceSource) / kReadSize * kReadSize;
    bytes.resize(std::min(kReadSize, size - offset));
    base::read_at(file, offset, std::as_writable_bytes(std::span(bytes)), kPieceSource);
    add_runs(runs, offset, bytes);
    offset += bytes.size();
  }
  if (runs.empty()) {
    return {};
  }
  std::string piece(::ZSTD_compressBound(runs.size()), '\0');
  const std::size_t packed =
      ::ZSTD_compress(piece.data(), piece.size(), runs.data(), runs.size(), kFastest);
  if (::ZSTD_isError(packed) != 0) {
    base::fail(base::ErrorKind::kSystem, "cannot compress a layer: {}",
               ::ZSTD_getErrorName(packed));
  }
  piece.resize(packed);
  return piece;
}

void write_piece(const base::Fd& file, std::string_view piece) {
  const auto require = [](bool holds) {
    if (!holds) {
      base::fail(base::ErrorKind::kCorrupt, "a piece of a layer is malformed");
    }
  };
  const std::uint64_t unpacked = ::ZSTD_getFrameContentSize(piece.data(), piece.size());
  require(unpacked <= kMaxPiece);
  std::string runs(unpacked, '\0');
  require(::ZSTD_decompress(runs.data(), runs.size(), piece.data(), piece.size()) == unpacked);

  const std::uint64_t size = base::file_size(file, kPieceSource);
  for (std::string_view rest = runs; !rest.empty();) {
    RunHeader run{};
    require(rest.size() >= sizeof(run));
    std::memcpy(&run, rest.data(), sizeof(run));
    rest.remove_prefix(sizeof(run));
    require(run.size <= rest.size() && run.offset <= size && run.size <= size - run.offset);
    base::write_at(file, run.offset, base::bytes_in(rest.substr(0, run.size)), kPieceSource);
    rest.remove_prefix(run.size);
  }
}

}  // namespace mayfly::agent::fleet
