// One connection to mayfly-guest, in messages.
#pragma once

#include <optional>
#include <string>

#include "agent/async/stream.h"
#include "protocol/guest.h"

namespace mayfly::agent {

class GuestChannel {
 public:
  explicit GuestChannel(Stream stream);

  /// Messages wait for flush(), so that a small call reaches the guest in one piece.
  void queue(const protocol::guest::Message& message);
  std::size_t queued_bytes() const { return queued_.size(); }

  /// The first also sends the entropy, time and id that set this VM apart from its siblings. False
  /// if the guest no longer reads.
  Task<bool> flush();

  /// Nothing once the guest has closed the connection. Throws if it sends Failure, or junk.
  Task<std::optional<protocol::guest::Message>> receive();

 private:
  Stream stream_;
  std::string queued_;
  bool greeted_ = false;
};

}  // namespace mayfly::agent
