#include "devices/virtio/net.h"

#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace mayfly::devices::virtio {
namespace {

constexpr std::size_t kReceiveQueue = 0;
constexpr std::size_t kTransmitQueue = 1;

/// A 64 KiB packet and its headers, in whole pages.
constexpr std::size_t kMaxFrameSize = 68 * base::kKiB;

/// After a frame this large, room is taken for another like it, which then needs no second copy.
constexpr std::size_t kBulkFrameSize = 16 * base::kKiB;

base::Fd prepare(base::Fd tap) {
  // Without one, reads and writes fail as they do on a tap that is gone.
  if (!tap) {
    return tap;
  }
  base::set_nonblocking(tap);
  ifreq interface{};
  const int result = ::ioctl(tap.get(), TUNGETIFF, &interface);
  if (result < 0 && errno == ENOTTY) {
    return tap;
  }
  base::check(result, "cannot use the descriptor as a tap");
  if ((interface.ifr_flags & IFF_TAP) == 0 || (interface.ifr_flags & IFF_VNET_HDR) == 0) {
    base::fail(base::ErrorKind::kInvalid, "{} was not opened with IFF_TAP and IFF_VNET_HDR",
               static_cast<const char*>(interface.ifr_name));
  }
  const int header_size = sizeof(NetHeader);
  base::check(::ioctl(tap.get(), TUNSETVNETHDRSZ, &header_size), "cannot set up the tap");
  return tap;
}

}  // namespace

Net::Net(EventLoop& loop, base::Fd tap, std::optional<MacAddress> mac)
    : Device(loop, VIRTIO_ID_NET, 2),
      tap_(prepare(std::move(tap))),
      watch_(std::in_place, loop, tap_.get()),
      mac_(mac),
      buffer_(base::Mapping::anonymous(kMaxFrameSize)) {}

void Net::replace_tap(base::Fd tap) {
  tap = prepare(std::move(tap));
  const auto lock = loop().lock_devices();
  watch_.emplace(loop(), tap.get());
  tap_ = std::move(tap);
  tap_is_gone_ = false;
  ask_for_tap_ = {};
  start();
  wake_soon();
}

std::uint64_t Net::features() const {
  return feature(kNetChecksum) | feature(kNetHostTso4) | feature(kNetHostTso6) |
         feature(kNetGuestChecksum) | feature(kNetGuestTso4) | feature(kNetGuestTso6) |
         feature(kNetMergedBuffers) | (mac_ ? feature(kNetMac) : 0);
}

std::vector<std::byte> Net::config() const { return config_of(mac_.value_or(MacAddress{})); }

void Net::start() {
  unsigned long offloads = 0;
  if (negotiated(kNetGuestChecksum)) {
    offloads = TUN_F_CSUM | (negotiated(kNetGuestTso4) ? TUN_F_TSO4 : 0) |
               (negotiated(kNetGuestTso6) ? TUN_F_TSO6 : 0);
  }
  // A failure is harmless, because guest_accepts() looks at every frame.
  ::ioctl(tap_.get(), TUNSETOFFLOAD, offloads);
}

void Net::serve() {
  // Looking at the tap after every frame sent would interrupt the guest for each acknowledgement.
  transmit();
  receive(!watch_->awaits(Watch::kReadable));
}

void Net::reset() {
  frame_ = {};
  room_ = {};
}

void Net::transmit() {
  Queue& frames = queue(kTransmitQueue);
  while (!watch_->awaits(Watch::kWritable)) {
    auto frame = frames.pop();
    if (!frame) {
      return;
    }
    if (ask_for_tap_) {
      frames.put_back();
      if (!std::exchange(has_asked_, true)) {
        ask_for_tap_();
      }
      return;
    }
    const std::size_t size = frame->reader().remaining();
    ssize_t written = 0;
    if (size > sizeof(NetHeader) && size <= kMaxFrameSize) {
      frame->reader().peek(size, iovecs_);
      written = ::writev(tap_.get(), iovecs_.data(), static_cast<int>(iovecs_.size()));
    }
    if (written < 0 && errno == EAGAIN) {
      frames.put_back();
      watch_->when(Watch::kWritable, waker());
      return;
    }
    if (written > 0) {
      ++sent_.frames;
      sent_.bytes += size - sizeof(NetHeader);
    } else {
      ++sent_.dropped;
    }
    frames.complete(std::move(*frame));
  }
}

void Net::receive(bool tap_may_hold_more) {
  // While a frame waits for room, the rest wait in the tap, which drops what it cannot hold.
  while ((!frame_.empty() || (tap_may_hold_more && read_frame())) && deliver_frame()) {
    frame_ = {};
  }
}

bool Net::read_frame() {
  if (tap_is_gone_ || !queue(kReceiveQueue).spend()) {
    return false;
  }
  const ssize_t size = read_from_tap();
  if (size > 0) {
    frame_ = buffer_.bytes().first(size);
  } else if (size < 0 && errno == EAGAIN) {
    watch_->when(Watch::kReadable, waker());
  } else {
    tap_is_gone_ = true;
  }
  return size > 0;
}

/// As much of the payload as there is room for goes straight to the guest. The header never does,
/// because it has yet to be checked.
ssize_t Net::read_from_tap() {
  constexpr std::size_t kHeaderSize = sizeof(NetHeader);
  const std::span<std::byte> buffer = buffer_.bytes();
  iovecs_.assign(1, {buffer.data(), kHeaderSize});
  hole_end_ = std::clamp(room_.room(), kHeaderSize, buffer.size());
  room_.writer().add_room(kHeaderSize, hole_end_ - kHeaderSize, iovecs_);
  // The rest of our buffer has to fit in the same call.
  for (; iovecs_.size() >= IOV_MAX; iovecs_.pop_back()) {
    hole_end_ -= iovecs_.back().iov_len;
  }
  const std::span<std::byte> rest = buffer.subspan(hole_end_);
  iovecs_.push_back({rest.data(), rest.size()});
  return ::readv(tap_.get(), iovecs_.data(), static_cast<int>(iovecs_.size()));
}

/// The tap may still hold frames from before its offloads were set.
bool Net::guest_accepts(const NetHeader& header) const {
  return ((header.flags & NetHeader::kNeedsChecksum) == 0 || negotiated(kNetGuestChecksum)) &&
         (header.segmentation == NetHeader::kNone ||
          (header.segmentation == NetHeader::kTcp4 && negotiated(kNetGuestTso4)) ||
          (header.segmentation == NetHeader::kTcp6 && negotiated(kNetGuestTso6)));
}

/// Returns false if the frame has to wait.
bool Net::deliver_frame() {
  NetHeader header;
  std::memcpy(&header, frame_.data(), std::min(frame_.size(), sizeof(header)));
  if (frame_.size() <= sizeof(header) || !guest_accepts(header)) {
    ++received_.dropped;
    return true;
  }

  Queue& buffers = queue(kReceiveQueue);
  const std::size_t most_chains = negotiated(kNetMergedBuffers) ? buffers.size() : 1;
  if (!room_.gather(buffers, frame_.size(), most_chains)) {
    const bool never_fits = room_.chains().size() == most_chains;
    received_.dropped += never_fits ? 1 : 0;
    return never_fits;
  }

  header.flags = negotiated(kNetGuestChecksum) ? header.flags : 0;
  write_frame(header);
  if (frame_.size() >= kBulkFrameSize) {
    room_.gather(buffers, frame_.size(), most_chains);
  }
  ++received_.frames;
  received_.bytes += frame_.size() - sizeof(header);
  return true;
}

/// There has to be room for it.
void Net::write_frame(NetHeader header) {
  header.buffer_count = 0;
  for (std::size_t room = 0; room < frame_.size(); ++header.buffer_count) {
    room += room_.chains()[header.buffer_count].room;
  }
  const std::size_t hole_end = std::min(hole_end_, frame_.size());
  Writer& writer = room_.writer();
  writer.write(base::bytes_of(header));
  writer.skip(hole_end - sizeof(header));
  writer.write(frame_.subspan(hole_end));
  room_.complete(queue(kReceiveQueue));
}

Device::State Net::save() const {
  if (!mac_) {
    return {};
  }
  std::uint64_t mac = 0;
  std::memcpy(&mac, mac_->data(), mac_->size());
  return {{"mac", mac}};
}

void Net::restore(const base::Value& state) {
  mac_.reset();
  if (const auto saved = state.find("mac")) {
    const auto mac = saved->integer<std::uint64_t>(0, 0xffff'ffff'ffff);
    std::memcpy(mac_.emplace().data(), &mac, sizeof(MacAddress));
  }
}

Counters Net::counters() const {
  return {{"rx_frames", received_.frames},   {"rx_bytes", received_.bytes},
          {"rx_dropped", received_.dropped}, {"tx_frames", sent_.frames},
          {"tx_bytes", sent_.bytes},         {"tx_dropped", sent_.dropped}};
}

}  // namespace mayfly::devices::virtio
