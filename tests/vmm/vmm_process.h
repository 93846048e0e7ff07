// A real mayfly-vmm, driven as the agent drives it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/process.h"
#include "base/units.h"
#include "protocol/control.h"

namespace mayfly::tests {

namespace control = protocol::control;

/// A file of the build, named from the folder of the running program.
std::string built(std::string_view path);

base::Fd file_with(std::string_view content);
std::string content_of(const base::Fd& file);

/// Throws if nothing comes for a long time.
void await_readable(const base::Fd& fd);

/// Reads a pipe, socket or terminal by the line.
class Lines {
 public:
  explicit Lines(base::Fd source) : source_(std::move(source)) {}

  /// Without its ending. Throws at the end of the stream.
  std::string next();
  /// Everything up to the end of the stream.
  std::string rest();

  const base::Fd& source() const { return source_; }

 private:
  bool fill();

  base::Fd source_;
  std::string buffer_;
};

/// Boots tests/guests/tiny.cc.
control::Boot tiny_guest(std::string job, std::uint32_t vcpus = 1,
                         std::uint64_t memory_bytes = 16 * base::kMiB);

/// A state and all its layers, with at most one drive.
struct Snapshot {
  base::Fd state;
  std::vector<base::Fd> memory;
  base::Fd image;
  std::vector<base::Fd> disk;

  control::Restore request() const;
};

class VmmProcess {
 public:
  VmmProcess();

  /// A Failure is thrown as the Error that it describes.
  control::Done ask(const control::Request& request);
  control::Done await_done();
  base::Fd connect(std::uint32_t port);

  /// Pauses the VM, and brings `snapshot` up to date.
  control::Done save(Snapshot& snapshot, bool diff);

  /// Waits for Stopped, and returns its reason.
  std::string await_stop();

  Lines& console() { return console_; }
  base::Process& process() { return process_; }
  base::Fd& socket() { return socket_; }

 private:
  VmmProcess(std::pair<base::Fd, base::Fd> sockets, base::Pipe console);

  control::Reply await_reply();

  base::Fd socket_;
  Lines console_;
  base::Process process_;
  base::Fd private_layer_;
};

}  // namespace mayfly::tests
