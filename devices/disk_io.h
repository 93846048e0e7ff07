// Reads and writes for all of a VM's drives: through io_uring, or directly where a host forbids it.
#pragma once

#include <sys/uio.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "devices/event_loop.h"

namespace mayfly::devices {

/// Make it before seccomp is on; it needs to know no drive yet. From then on the ring can only
/// read, write and sync files that this process holds. Callers hold the device lock.
class DiskIo {
 public:
  enum class Engine : std::uint8_t { kRing, kBlocking };

  struct Operation {
    enum class Kind : std::uint8_t { kRead, kWrite, kSync };

    Kind kind = Kind::kRead;
    int fd = -1;
    std::uint64_t offset = 0;
    std::vector<iovec> buffers;
    /// Takes a count of bytes, or minus an errno. It must not call back into DiskIo.
    std::function<void(std::int64_t)> done;
  };

  explicit DiskIo(EventLoop& loop, Engine preferred = Engine::kRing);
  ~DiskIo();

  Engine engine() const { return ring_ ? Engine::kRing : Engine::kBlocking; }

  /// The operation has to stay where it is until it is done, which may be at once.
  void start(Operation& operation);

  /// Hands what was started to the kernel, and collects whatever is done.
  void submit();

  /// Returns once every operation is done. Any thread.
  void drain();

  /// The ring knows files by their descriptors' numbers, so call this before closing any.
  void forget_files();

 private:
  struct Ring;

  void enqueue(Operation& operation);
  void perform_lone_write();
  void collect();
  void await_completions();

  EventLoop& loop_;
  std::unique_ptr<Ring> ring_;
  std::optional<Watch> watch_;
  unsigned in_flight_ = 0;
  /// A write that was started with nothing else under way, and that the ring does not know of.
  Operation* lone_write_ = nullptr;
  std::chrono::steady_clock::time_point ring_only_until_;
};

}  // namespace mayfly::devices
