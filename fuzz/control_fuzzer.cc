// The control protocol's packets, as the VMM and the agent each receive them.
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "fuzz/input.h"
#include "protocol/control.h"

namespace mayfly::fuzz {
namespace {

namespace control = protocol::control;
using base::Fd;

constexpr std::size_t kMostDescriptors = 8;

std::vector<Fd> some_files(Input& input) {
  std::vector<Fd> files(input.below(3));
  for (Fd& file : files) {
    file = base::make_event();
  }
  return files;
}

std::vector<control::Drive> some_drives(Input& input) {
  std::vector<control::Drive> drives(input.below(3));
  for (control::Drive& drive : drives) {
    drive = {.image = base::make_event(), .layers = some_files(input), .read_only = input.flag()};
  }
  return drives;
}

control::Request some_request(Input& input) {
  switch (input.below(6)) {
    case 0:
      return control::Boot{.kernel = base::make_event(),
                           .command_line = input.bytes(16),
                           .drives = some_drives(input),
                           .taps = some_files(input)};
    case 1:
      return control::Restore{.state = base::make_event(),
                              .memory_layers = some_files(input),
                              .drives = some_drives(input)};
    case 2:
      return control::Connect{.port = 1, .stream = base::make_event()};
    case 3:
      return control::Save{.state = base::make_event(),
                           .memory_layer = base::make_event(),
                           .next_private_layers = some_files(input)};
    case 4:
      return control::Spill{.file = base::make_event()};
    default:
      return control::Pause{};
  }
}

control::Reply some_reply(Input& input) {
  switch (input.below(3)) {
    case 0:
      return control::Done{.phases = {{.name = input.bytes(8)}}, .counters = {{input.bytes(8), 1}}};
    case 1:
      return control::Failure{.message = input.bytes(16)};
    default:
      return control::Stopped{.reason = input.bytes(16)};
  }
}

/// The next packet's bytes. Its descriptors are dropped.
std::string intercept(const Fd& socket) {
  std::string bytes(4096, '\0');
  bytes.resize(base::check(::recv(socket.get(), bytes.data(), bytes.size(), 0), "cannot receive"));
  return bytes;
}

void send_raw(const Fd& socket, std::string bytes, std::size_t descriptor_count) {
  const Fd file = base::make_event();
  const std::vector<int> descriptors(descriptor_count, file.get());
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> ancillary{};
  iovec data{bytes.data(), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (const std::size_t size = descriptor_count * sizeof(int); size > 0) {
    message.msg_control = ancillary.data();
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), descriptors.data(), size);
  }
  base::check(::sendmsg(socket.get(), &message, 0), "cannot send");
}

/// The lowest free descriptors, which move if one is leaked.
int highest_of_next_descriptors() {
  std::array<Fd, kMostDescriptors> probes;
  for (Fd& probe : probes) {
    probe = base::make_event();
  }
  return probes.back().get();
}

}  // namespace

void fuzz(Input& input) {
  const auto [sender, receiver] = base::make_socket_pair(SOCK_SEQPACKET);
  const bool is_request = input.flag();
  if (is_request) {
    control::send(sender, some_request(input));
  } else {
    control::send(sender, some_reply(input));
  }
  std::string bytes = intercept(receiver);
  while (input.one_in(3)) {
    const std::size_t start = input.below(bytes.size() + 1);
    const std::size_t size = input.below(8);
    bytes.replace(start, size, input.bytes(64));
  }
  input.damage(bytes);

  const int before = highest_of_next_descriptors();
  send_raw(sender, std::move(bytes), input.below(kMostDescriptors + 1));
  try {
    if (is_request) {
      control::receive_request(receiver);
    } else {
      control::receive_reply(receiver);
    }
  } catch (const base::Error& error) {
    require(error.kind() != base::ErrorKind::kSystem, "a bad packet is blamed on its sender");
  }
  require(highest_of_next_descriptors() == before, "no descriptor outlives its packet");
}

}  // namespace mayfly::fuzz
