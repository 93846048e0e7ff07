#include "base/fd.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "base/error.h"

namespace mayfly::base {

Fd::~Fd() {
  if (fd_ >= 0) {
    ::close(fd_);
  }
}

Fd Fd::duplicate() const {
  return Fd(check(::fcntl(fd_, F_DUPFD_CLOEXEC, 0), "cannot duplicate a descriptor"));
}

Fd open_file(const std::string& path, int flags, mode_t mode) {
  if (path.contains('\0')) {
    fail(ErrorKind::kInvalid, "a path cannot hold a NUL character");
  }
  const int fd = retry_interrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); });
  return Fd(check(fd, "cannot open {}", path));
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  check(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  return {.reader = Fd(ends[0]), .writer = Fd(ends[1])};
}

std::pair<Fd, Fd> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "cannot make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd make_event() {
  return Fd(check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd"));
}

Fd make_memory_file(const char* label) {
  return Fd(check(::memfd_create(label, MFD_CLOEXEC), "cannot make a file in memory"));
}

void set_nonblocking(const Fd& fd) {
  const int flags = check(::fcntl(fd.get(), F_GETFL), "cannot read a descriptor's flags");
  check(::fcntl(fd.get(), F_SETFL, flags | O_NONBLOCK), "cannot make a descriptor non-blocking");
}

}  // namespace mayfly::base
