#include "api/cli/status_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <string>
#include <utility>

#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

bool status_is_showing = false;

}  // namespace

void show_status(std::string_view text) {
  winsize terminal{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) < 0 || terminal.ws_col == 0) {
    show_message(base::printable(text));
    return;
  }
  // A line that wraps could not be erased.
  const std::string line = "mayfly: " + base::printable(text);
  std::fputs((kEraseLine + line.substr(0, terminal.ws_col - 1)).c_str(), stderr);
  status_is_showing = true;
}

void clear_status() {
  if (std::exchange(status_is_showing, false)) {
    std::fputs(kEraseLine, stderr);
  }
}

void show_message(std::string_view text) {
  clear_status();
  std::fputs(fmt::format("mayfly: {}\n", text).c_str(), stderr);
}

bool try_or_show_error(const std::function<void()>& step) try {
  step();
  return true;
} catch (const base::Error& error) {
  show_message(error.what());
  return false;
}

}  // namespace mayfly::api::cli
