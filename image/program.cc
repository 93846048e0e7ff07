#include "image/program.h"

#include <poll.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

namespace mayfly::image {

std::optional<std::string> complaint_of(base::Command command, const std::function<void()>& watch) {
  constexpr std::uint64_t kTailBytes = 16384;
  const base::Fd log = base::make_memory_file("complaints");
  const std::string& name = command.argv.at(0);
  command.descriptors.at(STDERR_FILENO) = log.get();
  base::Process process(command);
  for (bool running = true; running;) {
    pollfd ended{.fd = process.ended().get(), .events = POLLIN};
    running = ::poll(&ended, 1, 1000) <= 0;
    if (watch) {
      watch();
    }
  }
  const int status = process.wait();
  if (status == 0) {
    return std::nullopt;
  }
  const std::uint64_t size = base::file_size(log, name);
  std::vector<std::byte> tail(std::min(size, kTailBytes));
  base::read_at(log, size - tail.size(), tail, name);
  const std::string_view line = base::last_lines(base::as_text(tail), 1);
  return line.empty() ? fmt::format("{} ended with status {}", name, status) : std::string(line);
}

}  // namespace mayfly::image
