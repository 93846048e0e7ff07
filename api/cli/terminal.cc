#include "api/cli/terminal.h"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"

namespace mayfly::api::cli {
namespace {

termios current_modes() {
  termios modes{};
  base::check(::tcgetattr(STDIN_FILENO, &modes), "cannot read the terminal's modes");
  return modes;
}

}  // namespace

RawTerminal::RawTerminal() : saved_(current_modes()), on_fatal_signal_([this] { restore(); }) {
  termios raw = saved_;
  ::cfmakeraw(&raw);
  base::check(::tcsetattr(STDIN_FILENO, TCSANOW, &raw), "cannot set the terminal's modes");
}

void RawTerminal::restore() const { ::tcsetattr(STDIN_FILENO, TCSANOW, &saved_); }

std::optional<protocol::guest::Resize> window_size() {
  for (const int fd : {STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO}) {
    if (winsize size{}; ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) {
      return protocol::guest::Resize{size.ws_row, size.ws_col};
    }
  }
  return std::nullopt;
}

base::Fd watch_window() {
  sigset_t change;
  ::sigemptyset(&change);
  ::sigaddset(&change, SIGWINCH);
  ::pthread_sigmask(SIG_BLOCK, &change, nullptr);
  return base::Fd(base::check(::signalfd(-1, &change, SFD_CLOEXEC), "cannot watch the terminal"));
}

}  // namespace mayfly::api::cli
