// A guest's disk: a raw image, sealed layers over it, and a private layer that takes the writes.
//
// It only says where bytes are, and its user does the I/O. The private layer is a sparse file in
// which every byte has its offset on the disk, and it is tracked by the sector. So a small write
// needs nothing copied up, and cannot race with its neighbour. Sealing fills out the pages.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/fd.h"
#include "snapshot/layer.h"

namespace mayfly::snapshot {

inline constexpr std::uint64_t kSectorSize = 512;

class Disk {
 public:
  /// The same as a protocol::control::Drive.
  struct Files {
    base::Fd image;
    std::vector<base::Fd> layers;
    base::Fd private_layer;
    bool read_only = false;
  };

  /// A run of the disk's bytes that lie together in one file.
  struct Piece {
    int fd = -1;
    std::uint64_t file_offset = 0;
    std::uint64_t size = 0;
  };

  /// Reads the layers' indexes and nothing else. `name`, such as "drive 0", is for errors.
  Disk(Files files, std::string name);

  /// That of the image, less any part of a sector at its end.
  std::uint64_t size() const { return size_; }
  bool read_only() const { return files_.read_only; }
  bool has_private_layer() const { return static_cast<bool>(files_.private_layer); }
  LayerId newest_layer() const { return sealed_.empty() ? LayerId::kNone : sealed_.back().id; }

  /// Where the first bytes of [offset, offset + size) are. The range is whole sectors of the disk.
  Piece locate(std::uint64_t offset, std::uint64_t size) const;

  /// The file that takes writes, at the disk's own offsets. Report each one once it is done.
  int write_target() const;
  void mark_written(std::uint64_t offset, std::uint64_t size);

  /// Makes the private layer a sealed one where it is, and returns its new id. No I/O may
  /// be in flight. Follow it with continue_in() or unseal(). If it throws, the disk is as it was.
  LayerId seal();
  void add_checksum_to_sealed() const { add_checksum(files_.private_layer, name_); }
  void continue_in(base::Fd next_private_layer) noexcept;
  void unseal() noexcept;

  /// Replaces the sealed layers with a stack that holds the same. No I/O may be in flight.
  void restack(std::vector<base::Fd> layers);

  /// Syncs an image that is written in place.
  void sync() const;

 private:
  static constexpr std::uint64_t kSectorsPerChunk = 4096;
  using Chunk = std::array<std::uint8_t, kSectorsPerChunk / 8>;

  bool is_private(std::uint64_t sector) const;
  Piece locate_below(std::uint64_t offset, std::uint64_t size) const;
  void fill_out_page(std::uint64_t start);
  const base::Fd& file_numbered(int fd) const;

  Files files_;
  std::string name_;
  std::uint64_t size_;
  std::vector<LayerIndex> sealed_;
  /// A bit for each sector in the private layer, and so a byte for each page.
  std::map<std::uint64_t, Chunk> written_;

  LayerIndex being_sealed_;
  std::uint64_t size_before_seal_ = 0;
};

}  // namespace mayfly::snapshot
