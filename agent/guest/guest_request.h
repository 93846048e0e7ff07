// Short requests to a sandbox's guest, with a time limit on every wait for the guest. A file's
// content passes through a chunk at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/guest/guest_channel.h"
#include "agent/runtime/vm.h"

namespace mayfly::agent {

using protocol::guest::Entry;

/// For the requests that are answered with Done alone.
Task<> ask_guest(Vm& vm, protocol::guest::Message request,
                 std::optional<WakeInfo> wake_info = std::nullopt);

/// A connection to a TCP port in the guest. Throws kNotFound if nothing listens there.
Task<RawChannel> dial_guest(Vm& vm, std::uint16_t port);

/// Returns the next piece of a file, and an empty one at the end.
using Source = std::function<Task<std::string>()>;
using Sink = std::function<Task<>(std::string)>;

/// If `content` throws, the old file stays.
Task<Entry> write_guest_file(Vm& vm, protocol::guest::Put put, Source content);

/// `content` is never given an empty piece.
Task<> read_guest_file(Vm& vm, std::string path, Sink content);

struct FilePart {
  std::string bytes;
  std::uint64_t file_size = 0;
};

/// Up to `length` bytes from `offset` on.
Task<FilePart> read_guest_file_part(Vm& vm, std::string path, std::uint64_t offset,
                                    std::size_t length);

Task<Entry> describe_guest_file(Vm& vm, std::string path);
Task<std::vector<Entry>> list_guest_folder(Vm& vm, protocol::guest::List list);
Task<> remove_guest_file(Vm& vm, protocol::guest::Remove remove);
Task<> make_guest_link(Vm& vm, protocol::guest::Symlink link);

}  // namespace mayfly::agent
