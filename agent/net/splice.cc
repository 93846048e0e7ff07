#include "agent/net/splice.h"

namespace mayfly::agent {

Task<> copy_stream(Stream& from, Stream& to) {
  for (bool open = true; open;) {
    const std::string_view bytes = co_await from.read();
    open = !bytes.empty();
    if (open) {
      open = co_await to.write(bytes);
    }
  }
  to.shut_down(SHUT_WR);
}

Task<> splice(Stream& one, Stream& other) {
  return both(copy_stream(one, other), copy_stream(other, one));
}

}  // namespace mayfly::agent
