#include <unistd.h>

#include <array>
#include <optional>
#include <tuple>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "devices/serial.h"
#include "fuzz/input.h"

namespace mayfly::fuzz {

void fuzz(Input& input) {
  auto [keyboard, typed] = base::make_socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
  auto [screen, printed] = base::make_socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
  // Small enough to fill up.
  const int size = 1;
  ::setsockopt(printed.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
  devices::EventLoop loop;
  std::optional<devices::Serial> serial(std::in_place, loop, printed.get(), typed.get());
  serial->resume();

  while (input.has_more()) {
    const std::uint64_t choice = input.below(32);
    if (choice < 12) {
      const std::uint8_t offset = input.mostly_below(8);
      serial->write(offset, input.below(256));
    } else if (choice < 20) {
      serial->read(input.mostly_below(8));
    } else if (choice < 26) {
      loop.run_one_if_ready();
    } else if (choice < 28) {
      const std::string text = input.bytes(20);
      std::ignore = ::write(keyboard.get(), text.data(), text.size());
    } else if (choice < 30) {
      std::array<char, 64> text{};
      std::ignore = ::read(screen.get(), text.data(), text.size());
    } else if (choice < 31) {
      (input.flag() ? keyboard : screen) = {};
    } else {
      serial->pause();
      const std::string state = base::to_cbor(serial->save());
      std::string altered = state;
      input.damage(altered);
      serial.emplace(loop, printed.get(), typed.get());
      try {
        serial->restore(base::Value::parse_cbor(altered, "the state"));
      } catch (const base::Error&) {
        require(altered != state, "the port takes back the state that it saved");
      }
      serial->resume();
    }
  }
}

}  // namespace mayfly::fuzz
