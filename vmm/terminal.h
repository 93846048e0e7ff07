// Lends the user's terminal to the guest's console.
#pragma once

namespace mayfly::vmm {

/// While one exists, every key on stdin, Ctrl-C too, goes to the guest. The terminal's settings
/// come back when it is destroyed, or when a signal ends the process.
class RawTerminal {
 public:
  RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal();

  /// stdin, or -1 for a job in the background, which would be stopped if it read its terminal.
  int input() const { return input_; }

 private:
  int input_;
  bool changed_ = false;
};

}  // namespace mayfly::vmm
