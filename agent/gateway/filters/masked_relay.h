// Carries a server's bytes to the guest through a ReplyMask, and tells that when the server pauses.
#pragma once

#include <string_view>

#include "agent/gateway/filters/guest_side.h"
#include "agent/gateway/filters/reply_mask.h"

namespace mayfly::agent::traffic {

class MaskedRelay {
 public:
  explicit MaskedRelay(GuestSide& guest) : guest_(guest) {}

  ReplyMask& mask() { return mask_; }

  /// As Link::read(). If the server keeps it waiting, the guest gets what can be let go meanwhile.
  Task<std::string_view> read(Link& server);

  /// These two are false if the guest has gone.
  Task<bool> write(std::string_view bytes);
  Task<bool> end(bool is_orderly);

 private:
  Task<> read_and_tell(Link& server, std::string_view& bytes);
  Task<> until_read();
  Task<> pause_after(Clock::duration patience);
  Task<bool> drain();

  GuestSide& guest_;
  ReplyMask mask_;
  bool is_reading_ = false;
  Signal has_read_;
};

}  // namespace mayfly::agent::traffic
