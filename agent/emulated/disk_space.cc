#include "agent/emulated/disk_space.h"

#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <thread>
#include <utility>

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/emulated/machine.h"
#include "agent/store/full_disk.h"
#include "base/file.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::agent::emulated {
namespace {

using namespace std::chrono_literals;

/// Left for the journal and other metadata. The reserve is given up in steps of this size, so that
/// none of it is handed out for new data.
constexpr std::int64_t kDiskMargin = 4 * base::kMiB;
constexpr std::uint64_t kReserveBytes = 64 * base::kMiB;
constexpr auto kDiskPollInterval = 250ms;
/// System calls are slow under emulation, so with this much free, most rounds make only one.
constexpr std::int64_t kPlentyOfRoom = 4 * base::kGiB;
constexpr std::uint64_t kRoundsPerFullCheck = 20;

constexpr std::int64_t kExt4Block = 4096;
constexpr const char* kReservedBlocks = "/sys/fs/ext4/vda/reserved_clusters";
constexpr const char* kUnwrittenBlocks = "/sys/fs/ext4/vda/delayed_allocation_blocks";
/// What ext4 holds back by itself.
constexpr std::int64_t kLeastReservedBlocks = 4096;

std::int64_t free_bytes_at(const Path& folder) {
  struct statvfs disk{};
  base::check(::statvfs(folder.c_str(), &disk), "cannot find the free space of {}",
              folder.string());
  return static_cast<std::int64_t>(disk.f_bavail * disk.f_frsize);
}

std::int64_t number_in(const char* file) { return std::stoll(base::read_file(file, base::kKiB)); }

/// ext4 keeps its reserved blocks even from root, and setting them writes nothing. Returns whether
/// the disk is full.
bool limit_disk(const Path& share, bool was_full) {
  const std::int64_t room =
      free_bytes_at(share) - kDiskMargin - number_in(kUnwrittenBlocks) * kExt4Block;
  const bool is_full = std::cmp_less(room, base::kMiB);
  // What is freed on a full disk is not taken away again: a deletion needs it for its record.
  if (!is_full || !was_full) {
    const std::int64_t excess = (free_bytes_at(kDiskFolder) - (is_full ? 0 : room)) / kExt4Block;
    const std::int64_t blocks = std::max(number_in(kReservedBlocks) + excess, kLeastReservedBlocks);
    base::write_all(base::open_file(kReservedBlocks, O_WRONLY).get(), std::to_string(blocks),
                    kReservedBlocks);
  }
  return is_full;
}

/// The clock chip shows the real machine's time, in whole seconds.
void catch_up_with_clock_chip() {
  const timespec real{.tv_sec = number_in("/sys/class/rtc/rtc0/since_epoch")};
  if (real.tv_sec > std::time(nullptr) + 3) {
    ::clock_settime(CLOCK_REALTIME, &real);
  }
}

Task<> answer_any_request(Stream& stream, const std::string& reply) {
  co_await stream.read();
  co_await stream.write(reply);
  co_await stream.linger(Clock::duration::max());
}

}  // namespace

void follow_real_machine(const Path& share) {
  std::thread([share, is_full = limit_disk(share, false)]() mutable {
    bool has_warned = false;
    for (std::uint64_t round = 0;; ++round) {
      std::this_thread::sleep_for(kDiskPollInterval);
      try {
        const bool is_full_check = round % kRoundsPerFullCheck == 0;
        if (is_full_check || is_full || free_bytes_at(share) < kPlentyOfRoom) {
          is_full = limit_disk(share, is_full);
        }
        if (is_full_check) {
          catch_up_with_clock_chip();
        }
      } catch (const std::exception& error) {
        // The share is unmounted just before the machine powers off.
        if (::access(share.c_str(), F_OK) == 0 && !std::exchange(has_warned, true)) {
          log_warning(error.what());
        }
      }
    }
  }).detach();
}

DiskReserve::DiskReserve(base::Fd monitor, Path state_folder)
    : monitor_(std::move(monitor)), folder_(std::move(state_folder)) {
  const Path file = folder_ / "emulated-host.reserve";
  file_ = base::open_file(file, O_RDWR | O_CREAT | O_TRUNC);
  ::unlink(file.c_str());
}

Task<> DiskReserve::watch_monitor() {
  co_await monitor_.write(R"({"execute": "qmp_capabilities"})");
  std::string pending;
  while (true) {
    const std::string_view bytes = co_await monitor_.read();
    if (bytes.empty()) {
      break;
    }
    pending += bytes;
    const std::size_t whole_lines = pending.rfind('\n') + 1;
    const bool has_stopped = std::string_view(pending).substr(0, whole_lines).contains(R"("STOP")");
    pending.erase(0, whole_lines);
    if (has_stopped) {
      co_await make_room();
      co_await monitor_.write(R"({"execute": "cont"})");
    }
  }
}

Task<> DiskReserve::make_room() {
  if (bytes_ == 0) {
    log_warning(fmt::format("the disk that holds {} is full. The emulated host waits for room",
                            folder_.string()));
    is_exhausted_ = true;
    do {
      co_await sleep_for(kDiskPollInterval);
    } while (::fallocate(file_.get(), 0, 0, kDiskMargin) < 0 && errno == ENOSPC);
    is_exhausted_ = false;
  }
  bytes_ -= std::min<std::uint64_t>(bytes_, kDiskMargin);
  base::check(::ftruncate(file_.get(), static_cast<off_t>(bytes_)), "cannot shrink the reserve");
}

Task<> DiskReserve::keep_filled() {
  while (true) {
    std::error_code gone;
    if (bytes_ < kReserveBytes && space(folder_, gone).available > 2 * kReserveBytes &&
        ::fallocate(file_.get(), 0, 0, kReserveBytes) == 0) {
      bytes_ = kReserveBytes;
    }
    co_await sleep_for(5s);
  }
}

Task<> DiskReserve::reject_client(Stream client) {
  const base::Json error = {
      {"error", fmt::format("the emulated host is waiting. {}", kStateDiskIsFull)},
      {"code", base::name_of(base::ErrorKind::kSystem)}};
  const std::string body = base::to_json_text(error);
  const std::string reply = fmt::format(
      "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      body.size(), body);
  co_await within(10s, answer_any_request(client, reply));
}

}  // namespace mayfly::agent::emulated
