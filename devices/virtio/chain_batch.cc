#include "devices/virtio/chain_batch.h"

#include <algorithm>

namespace mayfly::devices::virtio {

bool ChainBatch::gather(Queue& queue, std::size_t size, std::size_t most_chains) {
  Reader unused;
  while (room_ < size && chains_.size() < most_chains) {
    const std::optional<std::uint16_t> head = queue.pop_into(unused, writer_);
    if (!head) {
      break;
    }
    chains_.push_back({*head, static_cast<std::uint32_t>(writer_.remaining() - room_)});
    room_ = writer_.remaining();
  }
  return room_ >= size;
}

void ChainBatch::complete(Queue& queue) {
  auto chain = chains_.begin();
  for (std::size_t left = writer_.consumed(); left > 0; ++chain) {
    const auto written = static_cast<std::uint32_t>(std::min<std::size_t>(left, chain->room));
    queue.complete(chain->head, written);
    room_ -= chain->room;
    left -= written;
    if (left == 0) {
      writer_.skip(chain->room - written);
    }
  }
  chains_.erase(chains_.begin(), chain);
  writer_.forget_consumed();
}

void ChainBatch::put_back(Queue& queue) {
  queue.put_back(chains_.size());
  chains_.clear();
  room_ = 0;
  writer_ = {};
}

}  // namespace mayfly::devices::virtio
