// One connection to mayfly-guest, in messages.
#pragma once

#include <optional>
#include <string>

#include "agent/net/stream.h"
#include "protocol/guest.h"

namespace mayfly::agent {

/// Throws kGuestFailed: "the guest broke the protocol: <how>".
[[noreturn]] void fail_protocol(std::string_view how);

/// What a guest is told first after a restore or a save, besides fresh entropy and the time.
struct WakeInfo {
  std::string sandbox_id;
  protocol::guest::Link link = protocol::guest::Link::kSame;
  std::string certificate;
};

/// A connection on which the messages have ended.
struct RawChannel {
  Stream stream;
  /// What came together with the last message.
  std::string first_bytes;
};

class GuestChannel {
 public:
  explicit GuestChannel(Stream stream, std::optional<WakeInfo> wake_info = std::nullopt)
      : stream_(std::move(stream)), wake_info_(std::move(wake_info)) {}

  /// Messages wait for flush(), so that a small call reaches the guest in one piece.
  void queue(const protocol::guest::Message& message) {
    protocol::guest::append_message(queued_, message);
  }

  std::size_t queued_bytes() const { return queued_.size(); }

  /// False if the guest no longer reads.
  Task<bool> flush();

  /// Nothing once the guest has closed the connection. Throws if it sends Failure, or junk.
  Task<std::optional<protocol::guest::Message>> receive();

  /// Instead of receive(), for a lone Done that raw bytes follow. This channel is then spent.
  Task<std::optional<RawChannel>> hand_over();

 private:
  Stream stream_;
  std::optional<WakeInfo> wake_info_;
  std::string queued_;
  bool greeted_ = false;
};

}  // namespace mayfly::agent
