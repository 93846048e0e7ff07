#include "rootfs/guest/terminal.h"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <cstdlib>
#include <tuple>

namespace mayfly::rootfs {

Terminal open_terminal(protocol::guest::Resize size) {
  base::Fd master = base::open_file("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK);
  base::check(::unlockpt(master.get()), "cannot unlock a terminal");
  base::Fd slave(base::check(::ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC),
                             "cannot open a terminal"));
  termios settings{};
  base::check(::tcgetattr(slave.get(), &settings), "cannot read a terminal's settings");
  // Backspace then takes a whole character.
  settings.c_iflag |= IUTF8;
  base::check(::tcsetattr(slave.get(), TCSANOW, &settings), "cannot set up a terminal");
  resize_terminal(master, size);
  return {std::move(master), std::move(slave)};
}

void resize_terminal(const base::Fd& master, protocol::guest::Resize size) {
  const winsize window{.ws_row = size.rows, .ws_col = size.columns};
  ::ioctl(master.get(), TIOCSWINSZ, &window);
}

void type_end_of_file(const base::Fd& master) {
  termios settings{};
  if (::tcgetattr(master.get(), &settings) == 0 && settings.c_cc[VEOF] != _POSIX_VDISABLE) {
    std::ignore = ::write(master.get(), &settings.c_cc[VEOF], 1);
  }
}

}  // namespace mayfly::rootfs
