#include "vmm/terminal.h"

#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>

namespace mayfly::vmm {
namespace {

termios original_settings;

void restore_settings() { ::tcsetattr(STDIN_FILENO, TCSANOW, &original_settings); }

void restore_settings_before(int signal) {
  struct sigaction action{};
  // One that is ignored, as under nohup, stays so.
  if (::sigaction(signal, nullptr, &action) < 0 || action.sa_handler != SIG_DFL) {
    return;
  }
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int caught) {
    restore_settings();
    ::raise(caught);
  };
  ::sigaction(signal, &action, nullptr);
}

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
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGABRT, SIGBUS, SIGSEGV}) {
    restore_settings_before(signal);
  }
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
