// What is said on the adapter's two sockets.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "devices/virtio/vsock.h"
#include "vmm/firecracker/http.h"
#include "vmm/firecracker/listener.h"

namespace mayfly::vmm::firecracker {

Listener::Conversation http_conversation(HttpExchange exchange);

/// The client says "CONNECT <port>\n", and hears "OK <host port>\n" once the guest has accepted.
/// If anything is wrong, it is hung up on.
Listener::Conversation vsock_conversation(devices::virtio::Vsock& vsock);
std::optional<std::uint32_t> port_to_connect(std::string_view line);

/// Takes the guest's connections to "<uds_path>_<port>".
devices::virtio::Vsock::Dialer vsock_dialer(std::string uds_path);

}  // namespace mayfly::vmm::firecracker
