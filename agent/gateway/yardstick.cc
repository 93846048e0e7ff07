#include "agent/gateway/yardstick.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstring>

#include "agent/net/stream.h"

namespace mayfly::agent::gateway {

Task<> serve_yardstick(base::Fd client) {
  const int on = 1;
  ::setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  Stream stream(std::move(client));
  const std::string zeros(protocol::kChunkSize, '\0');
  std::array<std::uint32_t, 2> counts{};
  while (true) {
    std::string request;
    while (request.size() < sizeof(counts)) {
      const std::string_view bytes = co_await stream.read(sizeof(counts) - request.size());
      if (bytes.empty()) {
        co_return;
      }
      request += bytes;
    }
    std::memcpy(counts.data(), request.data(), sizeof(counts));

    for (std::size_t left = ntohl(counts[0]), count = 1; left > 0 && count > 0; left -= count) {
      const std::string_view bytes = co_await stream.read(left);
      count = bytes.size();
    }
    for (std::size_t left = ntohl(counts[1]), count = 1; left > 0 && count > 0; left -= count) {
      count = co_await stream.write_some(std::string_view(zeros).substr(0, left));
    }
  }
}

}  // namespace mayfly::agent::gateway
