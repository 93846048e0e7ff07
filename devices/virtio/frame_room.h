// The chains that a network driver has offered for incoming frames, taken ahead of their use.
#pragma once

#include <vector>

#include "devices/virtio/net_header.h"
#include "devices/virtio/queue.h"

namespace mayfly::devices::virtio {

/// Chains are completed in the order of the queue, so a snapshot need not know of those held here:
/// the restored queue offers them again.
class FrameRoom {
 public:
  /// Takes chains until they have room for `size` bytes, or there are `most_chains`, or the queue
  /// gives no more. Returns whether there is room.
  bool gather(Queue& queue, std::size_t size, std::size_t most_chains);
  std::size_t chain_count() const { return chains_.size(); }

  /// Reads a frame from `tap`, with read()'s result. As much of the payload as there is room for
  /// goes straight to the guest, and leaves a hole in `buffer`. The header never does.
  ssize_t read_frame(int tap, std::span<std::byte> buffer);

  /// Gives the guest the frame that was last read, under `header`. There has to be room for it.
  void deliver(Queue& queue, NetHeader header, std::span<const std::byte> frame);

 private:
  std::vector<Chain> chains_;
  std::size_t room_ = 0;
  std::size_t hole_end_ = 0;
  std::vector<iovec> targets_;
};

}  // namespace mayfly::devices::virtio
