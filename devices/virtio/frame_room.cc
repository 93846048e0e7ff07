#include "devices/virtio/frame_room.h"

#include <algorithm>
#include <climits>

namespace mayfly::devices::virtio {

bool FrameRoom::gather(Queue& queue, std::size_t size, std::size_t most_chains) {
  while (room_ < size && chains_.size() < most_chains) {
    auto chain = queue.pop();
    if (!chain) {
      break;
    }
    room_ += chain->writer().remaining();
    chains_.push_back(std::move(*chain));
  }
  return room_ >= size;
}

ssize_t FrameRoom::read_frame(int tap, std::span<std::byte> buffer) {
  targets_.assign({{buffer.data(), sizeof(NetHeader)}});
  hole_end_ = sizeof(NetHeader);
  std::size_t at = 0;
  for (Chain& chain : chains_) {
    // The next chain's buffers, and the rest of ours, have to fit in the same call.
    if (targets_.size() + kMaxQueueSize >= IOV_MAX) {
      break;
    }
    for (const std::span<std::byte> part : chain.writer().peek(buffer.size() - at)) {
      at += part.size();
      if (at > hole_end_) {
        const std::span<std::byte> payload = part.last(at - hole_end_);
        targets_.push_back({payload.data(), payload.size()});
        hole_end_ = at;
      }
    }
  }
  const std::span<std::byte> rest = buffer.subspan(hole_end_);
  targets_.push_back({rest.data(), rest.size()});
  return ::readv(tap, targets_.data(), static_cast<int>(targets_.size()));
}

void FrameRoom::deliver(Queue& queue, NetHeader header, std::span<const std::byte> frame) {
  header.buffer_count = 0;
  for (std::size_t room = 0; room < frame.size(); ++header.buffer_count) {
    room += chains_.at(header.buffer_count).writer().remaining();
  }

  std::span<const std::byte> head = base::bytes_of(header);
  std::span<const std::byte> tail = frame.subspan(std::min(hole_end_, frame.size()));
  std::size_t hole = frame.size() - head.size() - tail.size();
  for (Chain& chain : std::span(chains_).first(header.buffer_count)) {
    Writer& writer = chain.writer();
    room_ -= writer.remaining();
    head = head.subspan(writer.write(head));
    hole -= writer.skip(hole);
    tail = tail.subspan(writer.write(tail));
    queue.complete(std::move(chain));
  }
  chains_.erase(chains_.begin(), chains_.begin() + header.buffer_count);
}

}  // namespace mayfly::devices::virtio
