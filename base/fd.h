// An owned file descriptor, and the ways to get one. Every one is close-on-exec.
#pragma once

#include <fcntl.h>
#include <sys/socket.h>

#include <string>
#include <utility>

namespace mayfly::base {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  Fd duplicate() const;

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd reader;
  Fd writer;
};

Fd open_file(const std::string& path, int flags = O_RDONLY, mode_t mode = 0600);
Pipe make_pipe();
std::pair<Fd, Fd> make_socket_pair(int type = SOCK_STREAM);

/// A non-blocking eventfd.
Fd make_event();

/// A file with no name, held in memory. The label shows in /proc.
Fd make_memory_file(const char* label);

void set_nonblocking(const Fd& fd);

}  // namespace mayfly::base
