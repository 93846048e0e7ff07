#include "devices/disk_io.h"

#include <liburing.h>
#include <unistd.h>

#include <array>
#include <bitset>
#include <utility>

#include "base/error.h"

namespace mayfly::devices {
namespace {

using Kind = DiskIo::Operation::Kind;

/// An operation that finds the ring full, or whose descriptor has no slot, is done directly.
constexpr unsigned kRingEntries = 128;
constexpr int kFileSlots = 256;

/// A write that takes this long has waited for the disk, and has held up the other devices. So for
/// many times as long, all writes go through the ring.
constexpr std::chrono::milliseconds kSlowWrite{10};
constexpr int kRingOnlyFactor = 100;

std::int64_t perform(const DiskIo::Operation& operation) {
  const auto offset = static_cast<off_t>(operation.offset);
  const auto count = static_cast<int>(operation.buffers.size());
  const ssize_t result = base::retry_interrupted([&]() -> ssize_t {
    switch (operation.kind) {
      case Kind::kRead:
        return ::preadv(operation.fd, operation.buffers.data(), count, offset);
      case Kind::kWrite:
        return ::pwritev(operation.fd, operation.buffers.data(), count, offset);
      default:
        return ::fdatasync(operation.fd);
    }
  });
  return result < 0 ? -errno : result;
}

void check_entered(int result) {
  if (result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY) {
    errno = -result;
    base::fail_errno("cannot hand disk I/O to the kernel");
  }
}

}  // namespace

struct DiskIo::Ring {
  io_uring ring{};
  bool is_open = false;
  std::bitset<kFileSlots> registered;

  ~Ring() {
    if (is_open) {
      io_uring_queue_exit(&ring);
    }
  }

  /// What a ring does is not seen by seccomp, so it is restricted before it is switched on.
  bool open() {
    std::array<io_uring_restriction, 5> allowed = {{
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV},
        {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC},
        {.opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE},
        {.opcode = IORING_RESTRICTION_REGISTER_OP, .register_op = IORING_REGISTER_FILES_UPDATE},
    }};
    std::array<int, kFileSlots> empty_slots{};
    empty_slots.fill(-1);
    is_open = io_uring_queue_init(kRingEntries, &ring, IORING_SETUP_R_DISABLED) == 0;
    return is_open && io_uring_register_files(&ring, empty_slots.data(), kFileSlots) == 0 &&
           io_uring_register_restrictions(&ring, allowed.data(), allowed.size()) == 0 &&
           io_uring_enable_rings(&ring) == 0;
  }

  /// A file takes the slot of its descriptor's number, on first use, so a restore registers none.
  bool register_file(int fd) {
    if (fd < 0 || fd >= kFileSlots) {
      return false;
    }
    registered[fd] = registered[fd] || io_uring_register_files_update(&ring, fd, &fd, 1) == 1;
    return registered[fd];
  }
};

DiskIo::DiskIo(EventLoop& loop, Engine preferred) : loop_(loop) {
  if (auto ring = std::make_unique<Ring>(); preferred == Engine::kRing && ring->open()) {
    ring_ = std::move(ring);
    watch_.emplace(loop, ring_->ring.ring_fd);
  }
}

DiskIo::~DiskIo() = default;

// On most file systems the ring hands every buffered write to a worker thread. For a guest that
// waits for each write before the next, that costs more than the copy into the page cache.
void DiskIo::start(Operation& operation) {
  if (lone_write_ != nullptr) {
    enqueue(*std::exchange(lone_write_, nullptr));
  } else if (ring_ && in_flight_ == 0 && operation.kind == Kind::kWrite &&
             std::chrono::steady_clock::now() >= ring_only_until_) {
    lone_write_ = &operation;
    return;
  }
  enqueue(operation);
}

void DiskIo::perform_lone_write() {
  if (Operation* const operation = std::exchange(lone_write_, nullptr)) {
    const auto began = std::chrono::steady_clock::now();
    operation->done(perform(*operation));
    if (const auto time = std::chrono::steady_clock::now() - began; time > kSlowWrite) {
      ring_only_until_ = began + kRingOnlyFactor * time;
    }
  }
}

void DiskIo::enqueue(Operation& operation) {
  if (!ring_ || in_flight_ == kRingEntries || !ring_->register_file(operation.fd)) {
    operation.done(perform(operation));
    return;
  }
  io_uring_sqe* entry = io_uring_get_sqe(&ring_->ring);
  if (operation.kind == Kind::kSync) {
    io_uring_prep_fsync(entry, operation.fd, IORING_FSYNC_DATASYNC);
  } else {
    io_uring_prep_rw(operation.kind == Kind::kRead ? IORING_OP_READV : IORING_OP_WRITEV, entry,
                     operation.fd, operation.buffers.data(), operation.buffers.size(),
                     operation.offset);
  }
  io_uring_sqe_set_flags(entry, IOSQE_FIXED_FILE);
  io_uring_sqe_set_data(entry, &operation);
  ++in_flight_;
}

void DiskIo::submit() {
  perform_lone_write();
  if (in_flight_ == 0) {
    return;
  }
  while (io_uring_sq_ready(&ring_->ring) > 0) {
    check_entered(io_uring_submit(&ring_->ring));
  }
  // What the page cache could answer is done already.
  collect();
  await_completions();
}

void DiskIo::drain() {
  perform_lone_write();
  while (in_flight_ > 0) {
    check_entered(io_uring_submit_and_wait(&ring_->ring, 1));
    collect();
  }
}

void DiskIo::forget_files() {
  if (ring_ && ring_->registered.any()) {
    // A slot keeps its file open.
    std::array<int, kFileSlots> empty_slots{};
    empty_slots.fill(-1);
    io_uring_register_files_update(&ring_->ring, 0, empty_slots.data(), kFileSlots);
    ring_->registered.reset();
  }
}

void DiskIo::collect() {
  io_uring_cqe* completion = nullptr;
  while (io_uring_peek_cqe(&ring_->ring, &completion) == 0) {
    static_cast<Operation*>(io_uring_cqe_get_data(completion))->done(completion->res);
    io_uring_cqe_seen(&ring_->ring, completion);
    --in_flight_;
  }
}

void DiskIo::await_completions() {
  if (in_flight_ > 0) {
    watch_->when(Watch::kReadable, [this] {
      const auto lock = loop_.lock_devices();
      submit();
    });
  }
}

}  // namespace mayfly::devices
