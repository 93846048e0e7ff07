#include "vmm/firecracker/conversations.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::vmm::firecracker {
namespace {

using Next = Listener::Next;

constexpr std::size_t kMaxHandshakeSize = 32;

/// After a read or write that moved nothing.
Next wait_or_close(ssize_t result, Next wait) {
  return result < 0 && (errno == EAGAIN || errno == EINTR) ? wait : Next::kClose;
}

}  // namespace

Listener::Conversation http_conversation(HttpExchange exchange) {
  return [http = std::move(exchange), output = std::string()](const base::Fd& client) mutable {
    // Nothing is read while a reply is unsent, so a client that does not listen costs one reply.
    while (output.empty()) {
      if (auto reply = http.next_reply()) {
        output = *std::move(reply);
        break;
      }
      std::array<char, 4096> bytes;
      const ssize_t count = ::read(client.get(), bytes.data(), bytes.size());
      if (count <= 0) {
        return wait_or_close(count, Next::kRead);
      }
      http.receive({bytes.data(), std::size_t(count)});
    }
    const ssize_t count = ::write(client.get(), output.data(), output.size());
    if (count <= 0) {
      return wait_or_close(count, Next::kWrite);
    }
    output.erase(0, count);
    if (output.empty() && http.finished()) {
      return Next::kClose;
    }
    // The next request may be here already, but the devices get their turn before it.
    return output.empty() && !http.has_input() ? Next::kRead : Next::kWrite;
  };
}

std::optional<std::uint32_t> port_to_connect(std::string_view line) {
  constexpr std::string_view kVerb = "connect ";
  const std::string folded = base::fold(line);
  if (!folded.starts_with(kVerb)) {
    return std::nullopt;
  }
  const std::string_view digits = base::trim(std::string_view(folded).substr(kVerb.size()));
  std::uint32_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  return error == std::errc() && end == digits.end() ? std::optional(port) : std::nullopt;
}

Listener::Conversation vsock_conversation(devices::virtio::Vsock& vsock) {
  return [&vsock, line = std::string()](const base::Fd& client) mutable {
    // A byte at a time, because what follows the line belongs to the guest.
    while (!line.ends_with('\n')) {
      char letter = 0;
      if (const ssize_t count = ::read(client.get(), &letter, 1); count <= 0) {
        return wait_or_close(count, Next::kRead);
      }
      if (line += letter; line.size() > kMaxHandshakeSize) {
        return Next::kClose;
      }
    }
    if (const auto port = port_to_connect(line)) {
      vsock.connect(*port, client.duplicate(),
                    [](std::uint32_t host_port) { return fmt::format("OK {}\n", host_port); });
    }
    return Next::kClose;
  };
}

devices::virtio::Vsock::Dialer vsock_dialer(std::string uds_path) {
  return [path = std::move(uds_path)](std::uint32_t port) {
    return dial(fmt::format("{}_{}", path, port));
  };
}

}  // namespace mayfly::vmm::firecracker
