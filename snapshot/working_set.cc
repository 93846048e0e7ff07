#include "snapshot/working_set.h"

#include <cstring>

#include "base/file.h"
#include "snapshot/layer.h"

namespace mayfly::snapshot {
namespace {

constexpr std::string_view kHintedLayer = "the memory layer";
constexpr std::string_view kPackedSet = "a working set";

/// A reader passes over a hint whose set it does not know.
struct Hint {
  std::uint64_t first_page;
  std::uint32_t pages;
  std::uint16_t set;
  std::uint16_t is_written;
};

static_assert(sizeof(Hint) == 16);

constexpr std::size_t kMaxHints =
    ((std::tuple_size_v<WorkingSets> - 1) * kMaxWorkingSet + kMaxIdleSet) / base::kPageSize;

static_assert(kMaxHints * sizeof(Hint) < kMaxHintBytes);

/// The hints up to the end of set `which`, and perhaps more. kIdleSet comes last and has most of
/// them, so no restore waits for it to be read.
std::vector<std::byte> read_hints_through(const base::Fd& layer, std::size_t which) {
  constexpr std::size_t kStep = 2048 * sizeof(Hint);
  std::vector<std::byte> bytes = read_hints(layer, kHintedLayer, 0, kStep);
  for (std::size_t asked = kStep; bytes.size() == asked; asked += kStep) {
    Hint last{};
    std::memcpy(&last, &bytes[asked - sizeof(Hint)], sizeof(Hint));
    if (last.set > which) {
      break;
    }
    const std::vector<std::byte> more = read_hints(layer, kHintedLayer, asked, kStep);
    bytes.insert(bytes.end(), more.begin(), more.end());
  }
  return bytes;
}

void append_hints(std::vector<Hint>& hints, std::span<const Run> runs, std::uint16_t set,
                  bool is_written) {
  for (const Run& run : runs) {
    hints.push_back({run.start / base::kPageSize,
                     static_cast<std::uint32_t>(run.size / base::kPageSize), set, is_written});
  }
}

WorkingSet parse_hints(std::span<const std::byte> bytes, std::size_t which,
                       std::uint64_t memory_bytes) {
  const std::uint64_t memory_pages = memory_bytes / base::kPageSize;
  WorkingSet set;
  std::uint64_t total = 0;
  for (std::size_t at = 0; at + sizeof(Hint) <= bytes.size(); at += sizeof(Hint)) {
    Hint hint{};
    std::memcpy(&hint, &bytes[at], sizeof(hint));
    if (hint.set != which) {
      continue;
    }
    const Run run{hint.first_page * base::kPageSize, hint.pages * base::kPageSize};
    total += run.size;
    if (hint.first_page >= memory_pages || run.end() > memory_bytes || total > kMaxWorkingSet) {
      return {};
    }
    (hint.is_written != 0 ? set.written : set.read).push_back(run);
  }
  return set;
}

}  // namespace

void add_working_sets(const base::Fd& layer, const WorkingSets& sets) {
  std::vector<Hint> hints;
  for (std::uint16_t set = 0; const auto& [read, written] : sets) {
    append_hints(hints, read, set, false);
    append_hints(hints, written, set, true);
    ++set;
  }
  add_hints(layer, std::as_bytes(std::span(hints)), kHintedLayer);
}

WorkingSet read_working_set(const base::Fd& layer, std::size_t which, std::uint64_t memory_bytes) {
  return parse_hints(read_hints_through(layer, which), which, memory_bytes);
}

base::Fd pack_working_set(std::span<const Run> read, std::span<const Run> written) {
  std::vector<Hint> hints;
  append_hints(hints, read, 0, false);
  append_hints(hints, written, 0, true);
  base::Fd file = base::make_memory_file("working set");
  base::write_at(file, 0, std::as_bytes(std::span(hints)), kPackedSet);
  return file;
}

WorkingSet unpack_working_set(const base::Fd& file, std::uint64_t memory_bytes) {
  const std::uint64_t size = base::file_size(file, kPackedSet);
  std::vector<std::byte> bytes(size <= kMaxHintBytes ? size : 0);
  base::read_at(file, 0, bytes, kPackedSet);
  return parse_hints(bytes, 0, memory_bytes);
}

}  // namespace mayfly::snapshot
