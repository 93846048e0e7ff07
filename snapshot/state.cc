#include "snapshot/state.h"

#include <array>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "snapshot/checksum.h"

namespace mayfly::snapshot {
namespace {

using base::ErrorKind;
using base::fail;

constexpr std::uint32_t kStateVersion = 1;
constexpr std::array kStateMagic = {'M', 'F', 'S', 'T', 'A', 'T', 'E', '\n'};
constexpr std::string_view kState = "the snapshot's state";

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
    fail(ErrorKind::kTooLarge, "{} is larger than the limit of {} bytes", kState, kMaxStateSize);
  }
  const Header header{.magic = kStateMagic,
                      .version = kStateVersion,
                      .size = static_cast<std::uint32_t>(document.size()),
                      .checksum = checksum(base::bytes_in(document))};
  base::write_at(file, 0, base::bytes_of(header), kState);
  base::write_at(file, sizeof(header), base::bytes_in(document), kState);
}

std::string read_state(const base::Fd& file) {
  Header header{};
  base::read_at(file, 0, base::writable_bytes_of(header), kState);
  if (header.magic != kStateMagic) {
    fail(ErrorKind::kCorrupt, "{} is not a state file that mayfly wrote", kState);
  }
  if (header.version != kStateVersion) {
    fail(ErrorKind::kCorrupt, "{} has format version {}, and this release reads only version {}",
         kState, header.version, kStateVersion);
  }
  const std::uint64_t found = base::file_size(file, kState);
  const std::uint64_t expected = sizeof(header) + header.size;
  if (found != expected || header.size > kMaxStateSize) {
    fail(ErrorKind::kCorrupt, "{} is {}: it has {} bytes, and its header says {}", kState,
         found < expected ? "truncated" : "damaged", found, expected);
  }
  std::string document(header.size, '\0');
  base::read_at(file, sizeof(header), std::as_writable_bytes(std::span(document)), kState);
  if (checksum(base::bytes_in(document)) != header.checksum) {
    fail(ErrorKind::kCorrupt, "{} is damaged: its checksum is wrong", kState);
  }
  return document;
}

}  // namespace mayfly::snapshot
