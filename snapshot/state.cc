#include "snapshot/state.h"

#include <unistd.h>

#include <array>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "snapshot/checksum.h"

namespace mayfly::snapshot {
namespace {

using base::ErrorKind;
using base::fail;

constexpr std::uint32_t kVersion = 1;
constexpr std::array kMagic = {'M', 'F', 'S', 'T', 'A', 'T', 'E', '\n'};
constexpr std::string_view kWhat = "the snapshot's state";

/// The magic and the version stay in place in every version.
struct Header {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t size;      ///< Of the document, which follows.
  std::uint64_t checksum;  ///< Of the document.
};

static_assert(sizeof(Header) == 24);

}  // namespace

void write_state(const base::Fd& file, std::string_view document) {
  if (document.size() > kMaxStateSize) {
    fail(ErrorKind::kTooLarge, "{} is larger than the limit of {} bytes", kWhat, kMaxStateSize);
  }
  const Header header{.magic = kMagic,
                      .version = kVersion,
                      .size = static_cast<std::uint32_t>(document.size()),
                      .checksum = checksum(base::bytes_in(document))};
  base::write_at(file, 0, base::bytes_of(header), kWhat);
  base::write_at(file, sizeof(header), base::bytes_in(document), kWhat);
  base::check(::fsync(file.get()), "cannot sync {}", kWhat);
}

std::string read_state(const base::Fd& file) {
  Header header{};
  base::read_at(file, 0, base::writable_bytes_of(header), kWhat);
  if (header.magic != kMagic) {
    fail(ErrorKind::kCorrupt, "{} is not a state file that mayfly wrote", kWhat);
  }
  if (header.version != kVersion) {
    fail(ErrorKind::kCorrupt, "{} has format version {}, and this release reads only version {}",
         kWhat, header.version, kVersion);
  }
  const std::uint64_t found = base::file_size(file, kWhat);
  const std::uint64_t expected = sizeof(header) + header.size;
  if (found != expected || header.size > kMaxStateSize) {
    fail(ErrorKind::kCorrupt, "{} is {}: it has {} bytes, and its header says {}", kWhat,
         found < expected ? "truncated" : "damaged", found, expected);
  }
  std::string document(header.size, '\0');
  base::read_at(file, sizeof(header), std::as_writable_bytes(std::span(document)), kWhat);
  if (checksum(base::bytes_in(document)) != header.checksum) {
    fail(ErrorKind::kCorrupt, "{} is damaged: its checksum is wrong", kWhat);
  }
  return document;
}

}  // namespace mayfly::snapshot
