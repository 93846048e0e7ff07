// The user's terminal, while a command in a sandbox has it.
#pragma once

#include <termios.h>

#include <optional>

#include "api/cli/signals.h"
#include "base/fd.h"
#include "protocol/guest.h"

namespace mayfly::api::cli {

/// Passes every key on stdin through, until it is destroyed or a signal ends the process.
class RawTerminal {
 public:
  RawTerminal();
  ~RawTerminal() { restore(); }

 private:
  void restore() const;

  termios saved_;
  OnFatalSignal on_fatal_signal_;
};

/// Nothing if there is no terminal, or it does not know.
std::optional<protocol::guest::Resize> window_size();

/// A descriptor that has something to read after each change of size. Start threads only later.
base::Fd watch_window();

}  // namespace mayfly::api::cli
