// A guest that the input controls. It mostly follows the protocol, so as to get deep into a device,
// and between requests it scribbles on its rings, writes registers, resets and is restored.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fuzz/input.h"
#include "tests/devices/driver.h"

namespace mayfly::fuzz {

class Guest {
 public:
  Guest(devices::EventLoop& loop, Input& input) : loop_(loop), input_(input), driver_(loop) {}

  /// Uses up the input. `plug` plugs in a new device, and `act` does one thing that suits its kind.
  void play(const std::function<void()>& plug, const std::function<void()>& act);

  /// Offers a chain, cut into buffers wherever the input says.
  void submit(unsigned queue, const std::string& out, std::uint32_t in);

  /// Runs the loop for a while. It need not come to rest: a guest can make a device feed itself.
  void run();

  tests::Driver& driver() { return driver_; }

 private:
  void start();
  void scribble();
  void migrate(const std::function<void()>& plug);
  std::string alter(std::string state);

  devices::EventLoop& loop_;
  Input& input_;
  tests::Driver driver_;
};

}  // namespace mayfly::fuzz
