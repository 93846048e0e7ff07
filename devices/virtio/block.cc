#include "devices/virtio/block.h"

#include <linux/virtio_blk.h>

#include <algorithm>

#include <fmt/core.h>

#include "base/error.h"

namespace mayfly::devices::virtio {
namespace {

using snapshot::kSectorSize;
using Kind = DiskIo::Operation::Kind;

/// A chain also needs a buffer for the header and one for the status.
constexpr std::uint32_t kMaxSegments = kMaxQueueSize - 2;
constexpr std::uint32_t kMaxSegmentBytes = Block::kMaxRequestBytes / kMaxQueueSize;

/// An operation is a unit of the queue's budget, so its size is bounded too. Linux's requests fit.
constexpr std::uint64_t kMaxOperationBytes = 1280 * base::kKiB;

constexpr std::chrono::milliseconds kRetryInterval{200};

}  // namespace

Block::Block(EventLoop& loop, DiskIo& io, snapshot::Disk disk, std::string id)
    : Device(loop, VIRTIO_ID_BLOCK, 1),
      io_(io),
      disk_(std::move(disk)),
      id_(std::move(id)),
      retry_timer_(loop, [this] {
        const auto lock = this->loop().lock_devices();
        retry_ = Retry::kDue;
        wake_soon();
      }) {
  id_.resize(VIRTIO_BLK_ID_BYTES);
}

Block::~Block() { io_.forget_files(); }

std::uint64_t Block::features() const {
  return feature(VIRTIO_BLK_F_SIZE_MAX) | feature(VIRTIO_BLK_F_SEG_MAX) |
         feature(VIRTIO_BLK_F_FLUSH) | (disk_.read_only() ? feature(VIRTIO_BLK_F_RO) : 0);
}

std::vector<std::byte> Block::config() const {
  return config_of(virtio_blk_config{.capacity = disk_.size() / kSectorSize,
                                     .size_max = kMaxSegmentBytes,
                                     .seg_max = kMaxSegments});
}

void Block::serve() {
  if (retry_ == Retry::kDue) {
    retry_ = Retry::kNone;
    retry_held();
  }
  do {
    while (in_flight_.size() < kMaxRequestsInFlight) {
      auto chain = queue(0).pop();
      if (!chain) {
        break;
      }
      accept(std::move(*chain));
    }
    io_.submit();
  } while (advance(true));
  attend_to_held();
}

/// Writes that still find no room stay behind. They go on after a resume, and prevent a save.
void Block::drain() {
  retry_held();
  while (!std::ranges::all_of(in_flight_, &Request::awaits_retry)) {
    io_.drain();
    advance(false);
  }
  // Whoever resumes the VM may not be the one that was told.
  if (reported_full_ == true) {
    reported_full_.reset();
  }
}

void Block::reset() { in_flight_.clear(); }

void Block::retry_held() {
  for (Request& request : in_flight_) {
    if (!std::exchange(request.awaits_retry, false)) {
      continue;
    }
    // The drive may have been given a smaller file since.
    if (request.offset + request.remaining > disk_.size()) {
      request.result = -EIO;
    } else {
      start_operation(request);
    }
  }
}

void Block::attend_to_held() {
  const bool is_full = std::ranges::any_of(in_flight_, &Request::is_held);
  if (is_full && retry_ == Retry::kNone) {
    retry_ = Retry::kScheduled;
    loop().post_after(kRetryInterval, retry_timer_.handler());
  }
  if (std::exchange(reported_full_, is_full) != is_full && report_) {
    report_(is_full);
  }
}

void Block::accept(Chain&& chain) {
  const auto header = chain.reader().read<virtio_blk_outhdr>();
  if (!header || chain.writer().remaining() == 0) {
    queue(0).mark_broken();
    return;
  }
  ++requests_;
  Request& request = in_flight_.emplace_back();
  request.chain = std::move(chain);
  request.operation.done = [this, &request](std::int64_t result) {
    request.result = result;
    wake_soon();
  };
  if (const auto status = begin(request, header->type, header->sector)) {
    finish(std::move(request.chain), *status);
    in_flight_.pop_back();
  }
}

std::optional<std::uint8_t> Block::begin(Request& request, std::uint32_t type,
                                         std::uint64_t sector) {
  Writer& writer = request.chain.writer();
  const std::size_t room = writer.remaining() - 1;
  // A private layer matters only once it is sealed, which syncs it. Until then a sync buys nothing.
  const bool durable = !disk_.has_private_layer() && !disk_.read_only();
  switch (type) {
    case VIRTIO_BLK_T_IN:
      request.operation.kind = Kind::kRead;
      request.remaining = room;
      break;
    case VIRTIO_BLK_T_OUT:
      if (disk_.read_only()) {
        return VIRTIO_BLK_S_IOERR;
      }
      request.operation.kind = Kind::kWrite;
      request.remaining = request.chain.reader().remaining();
      request.needs_sync = durable && !negotiated(VIRTIO_BLK_F_FLUSH);
      break;
    case VIRTIO_BLK_T_FLUSH:
      ++flushes_;
      request.needs_sync = durable;
      return start_operation(request);
    case VIRTIO_BLK_T_GET_ID:
      writer.write(base::bytes_in(std::string_view(id_).substr(0, room)));
      return VIRTIO_BLK_S_OK;
    default:
      return VIRTIO_BLK_S_UNSUPP;
  }

  request.offset = sector * kSectorSize;
  if (sector > disk_.size() / kSectorSize || request.remaining > disk_.size() - request.offset ||
      request.remaining % kSectorSize != 0 || request.remaining > kMaxRequestBytes) {
    return VIRTIO_BLK_S_IOERR;
  }
  return start_operation(request);
}

std::optional<std::uint8_t> Block::start_operation(Request& request) {
  DiskIo::Operation& operation = request.operation;
  const std::uint64_t size = std::min(request.remaining, kMaxOperationBytes);
  if (size == 0) {
    if (!std::exchange(request.needs_sync, false)) {
      return VIRTIO_BLK_S_OK;
    }
    operation.kind = Kind::kSync;
    operation.fd = disk_.write_target();
  } else if (operation.kind == Kind::kRead) {
    const snapshot::Disk::Piece piece = disk_.locate(request.offset, size);
    operation.fd = piece.fd;
    operation.offset = piece.file_offset;
    operation.buffers.clear();
    request.chain.writer().add_room(0, piece.size, operation.buffers);
  } else {
    operation.fd = disk_.write_target();
    operation.offset = request.offset;
    request.chain.reader().peek(size, operation.buffers);
  }
  io_.start(operation);
  return std::nullopt;
}

std::optional<std::uint8_t> Block::take_result(Request& request) {
  const std::int64_t result = *std::exchange(request.result, std::nullopt);
  if (request.operation.kind == Kind::kSync) {
    return result == 0 ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
  }
  request.is_held = request.awaits_retry =
      request.operation.kind == Kind::kWrite && (result == -ENOSPC || result == -EDQUOT);
  if (request.is_held) {
    return std::nullopt;
  }
  // After a short transfer, the sector in which it stopped is done again.
  const std::uint64_t done = std::max<std::int64_t>(result, 0) / kSectorSize * kSectorSize;
  if (done == 0) {
    return VIRTIO_BLK_S_IOERR;
  }
  if (request.operation.kind == Kind::kRead) {
    request.chain.writer().skip(done);
    bytes_read_ += done;
  } else {
    disk_.mark_written(request.offset, done);
    request.chain.reader().skip(done);
    bytes_written_ += done;
  }
  request.offset += done;
  request.remaining -= done;
  return start_operation(request);
}

/// Moves on each request whose operation is done, and says whether there was one.
bool Block::advance(bool within_budget) {
  bool moved = false;
  for (auto request = in_flight_.begin(); request != in_flight_.end();) {
    std::optional<std::uint8_t> status;
    if (request->result && (!within_budget || queue(0).spend())) {
      status = take_result(*request);
      moved = true;
    }
    if (status) {
      finish(std::move(request->chain), *status);
      request = in_flight_.erase(request);
    } else {
      ++request;
    }
  }
  return moved;
}

void Block::finish(Chain&& chain, std::uint8_t status) {
  failures_ += status == VIRTIO_BLK_S_OK ? 0 : 1;
  chain.writer().skip(chain.writer().remaining() - 1);
  chain.writer().write(base::bytes_of(status));
  queue(0).complete(std::move(chain));
}

Device::State Block::save() const {
  if (!in_flight_.empty()) {
    base::fail(base::ErrorKind::kSystem, "cannot finish the guest's writes to its disk: {}",
               base::describe_errno(ENOSPC));
  }
  return {{"size", disk_.size()}, {"read_only", disk_.read_only() ? 1 : 0}};
}

void Block::restore(const base::Value& state) {
  const auto size = state["size"].integer<std::uint64_t>();
  if (size != disk_.size()) {
    state.reject(fmt::format("is a drive of {} bytes, but its image has {}", size, disk_.size()));
  }
  if ((state["read_only"].integer<unsigned>(0, 1) == 1) != disk_.read_only()) {
    state.reject(disk_.read_only() ? "is a writable drive, but was given a read-only one"
                                   : "is a read-only drive, but was given a writable one");
  }
}

Counters Block::counters() const {
  return {{"requests", requests_},
          {"failures", failures_},
          {"flushes", flushes_},
          {"bytes_read", bytes_read_},
          {"bytes_written", bytes_written_}};
}

}  // namespace mayfly::devices::virtio
