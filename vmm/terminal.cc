#include "vmm/terminal.h"

#include <termios.h>
#include <unistd.h>

#include "vmm/jail/signals.h"

namespace mayfly::vmm {
namespace {

termios original_settings;

void restore_settings() { ::tcsetattr(STDIN_FILENO, TCSANOW, &original_settings); }

}  // namespace

RawTerminal::RawTerminal() : input_(STDIN_FILENO) {
  if (::tcgetattr(STDIN_FILENO, &original_settings) < 0) {
    return;
  }
  if (const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
      foreground > 0 && foreground != ::getpgrp()) {
    input_ = -1;
    return;
  }
  jail::before_death(restore_settings);
  termios raw = original_settings;
  ::cfmakeraw(&raw);
  raw.c_oflag = original_settings.c_oflag;  // So that our own messages start at the margin.
  changed_ = ::tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

RawTerminal::~RawTerminal() {
  if (changed_) {
    restore_settings();
  }
}

}  // namespace mayfly::vmm
