#include "base/file.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/random.h"

namespace mayfly::base {
namespace {

/// An inherited descriptor may be non-blocking, and its flags are not ours to change.
template <typename Call>
ssize_t when_ready(int fd, short event, Call call) {
  ssize_t result = retry_interrupted(call);
  while (result < 0 && errno == EAGAIN) {
    pollfd ready{.fd = fd, .events = event};
    ::poll(&ready, 1, -1);
    result = retry_interrupted(call);
  }
  return result;
}

}  // namespace

std::uint64_t file_size(const Fd& file, std::string_view what) {
  struct stat status{};
  check(::fstat(file.get(), &status), "cannot find the size of {}", what);
  return status.st_size;
}

std::string_view read_some(int fd, std::span<char> buffer, std::string_view what) {
  const ssize_t count =
      when_ready(fd, POLLIN, [&] { return ::read(fd, buffer.data(), buffer.size()); });
  return {buffer.data(), static_cast<std::size_t>(check(count, "cannot read {}", what))};
}

std::string read_all(int fd, std::size_t limit, std::string_view what) {
  std::string content;
  std::array<char, 16384> buffer;
  for (std::string_view part; !(part = read_some(fd, buffer, what)).empty();) {
    if (part.size() > limit - content.size()) {
      fail(ErrorKind::kTooLarge, "{} is larger than the limit of {} bytes", what, limit);
    }
    content += part;
  }
  return content;
}

std::string read_file(const std::string& path, std::size_t limit) {
  return read_all(open_file(path).get(), limit, path);
}

void read_at(const Fd& file, std::uint64_t offset, std::span<std::byte> buffer,
             std::string_view what) {
  while (!buffer.empty()) {
    const ssize_t count = retry_interrupted([&] {
      return ::pread(file.get(), buffer.data(), buffer.size(), static_cast<off_t>(offset));
    });
    if (check(count, "cannot read {}", what) == 0) {
      fail(ErrorKind::kCorrupt, "{} is truncated: it ends before byte {}", what, offset + 1);
    }
    buffer = buffer.subspan(count);
    offset += count;
  }
}

void write_all(int fd, std::string_view data, std::string_view what) {
  while (!data.empty()) {
    const ssize_t count =
        when_ready(fd, POLLOUT, [&] { return ::write(fd, data.data(), data.size()); });
    data.remove_prefix(check(count, "cannot write {}", what));
  }
}

void write_at(const Fd& file, std::uint64_t offset, std::span<const std::byte> data,
              std::string_view what) {
  while (!data.empty()) {
    const ssize_t count = retry_interrupted(
        [&] { return ::pwrite(file.get(), data.data(), data.size(), static_cast<off_t>(offset)); });
    data = data.subspan(check(count, "cannot write {}", what));
    offset += count;
  }
}

void sync_file(const Fd& file, std::string_view what) {
  check(::fsync(file.get()), "cannot sync {}", what);
}

void replace_file(const std::string& path, std::string_view content, mode_t mode) {
  const std::string draft = fmt::format("{}.{}", path, random_hex(6));
  const Fd file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, mode);
  try {
    write_all(file.get(), content, path);
    check(::fsync(file.get()), "cannot sync {}", path);
    check(::rename(draft.c_str(), path.c_str()), "cannot replace {}", path);
  } catch (const Error&) {
    ::unlink(draft.c_str());
    throw;
  }
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  check(::fsync(open_file(folder).get()), "cannot sync the folder of {}", path);
}

}  // namespace mayfly::base
