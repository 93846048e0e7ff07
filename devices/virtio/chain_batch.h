// Chains that a driver has offered for incoming data, taken together for one system call to fill.
#pragma once

#include <span>
#include <vector>

#include "devices/virtio/queue.h"

namespace mayfly::devices::virtio {

/// Chains are completed in the order of the queue, so a snapshot need not know of those held here:
/// the restored queue offers them again.
class ChainBatch {
 public:
  struct Entry {
    std::uint16_t head = 0;
    std::uint32_t room = 0;
  };

  /// Takes chains until they have room for `size` bytes, or there are `most_chains`, or the queue
  /// gives no more. Returns whether there is room.
  bool gather(Queue& queue, std::size_t size, std::size_t most_chains);

  std::span<const Entry> chains() const { return chains_; }
  std::size_t room() const { return room_; }

  /// Runs over the writable buffers of all the chains.
  Writer& writer() { return writer_; }

  /// Completes the chains that the writer has moved into. The rest of the last one stays empty.
  void complete(Queue& queue);

  /// Gives all of its chains back, to be taken again.
  void put_back(Queue& queue);

 private:
  std::vector<Entry> chains_;
  std::size_t room_ = 0;
  Writer writer_;
};

}  // namespace mayfly::devices::virtio
