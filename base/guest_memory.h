// A guest's RAM. Nothing else turns an address that a guest chose into a pointer.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/mapping.h"

namespace mayfly::base {

/// A guest-physical address. Adding to one may wrap; GuestMemory checks whatever results.
struct GuestAddress {
  std::uint64_t value = 0;

  auto operator<=>(const GuestAddress&) const = default;
  constexpr GuestAddress operator+(std::uint64_t offset) const { return {value + offset}; }
};

class GuestMemory {
 public:
  struct Region {
    GuestAddress start;
    std::uint64_t size = 0;
  };

  /// The regions are whole pages, in rising order. They lie back to back in one zeroed mapping, so
  /// a page of RAM has one number, whatever holes the guest sees.
  explicit GuestMemory(std::vector<Region> regions);

  const std::vector<Region>& regions() const { return regions_; }

  /// All of RAM, for KVM and for snapshots.
  Mapping& mapping() { return mapping_; }
  const Mapping& mapping() const { return mapping_; }

  /// The guest's bytes at [start, start + size), or nothing if any of them lies outside RAM.
  std::optional<std::span<const std::byte>> slice(GuestAddress start, std::size_t size) const;

  /// The same bytes, to be written. Their pages count as written from now on, so a span that is
  /// kept across clear_written() has to be asked for again.
  std::optional<std::span<std::byte>> writable_slice(GuestAddress start, std::size_t size);

  /// A bit for each page of mapping() that the host may have written. KVM's log misses these.
  std::vector<std::uint64_t> written() const;
  void clear_written();

  /// The same for a part of mapping(), which starts and ends at multiples of 64 pages.
  void clear_written(std::size_t offset, std::size_t size);

  /// Where these bytes are in mapping(), or nothing if any of them lies outside RAM.
  std::optional<std::size_t> offset_of(GuestAddress start, std::size_t size) const;

 private:
  std::span<std::uint64_t> written_words() const;

  std::vector<Region> regions_;
  Mapping mapping_;
  Mapping written_;
};

}  // namespace mayfly::base
