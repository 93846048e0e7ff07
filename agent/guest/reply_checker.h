// Checks what a guest says during a call against the protocol and the limits. The code in the guest
// may be root there, so nothing else about these messages can be assumed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/guest/call.h"
#include "base/units.h"
#include "protocol/guest.h"

namespace mayfly::agent {

inline constexpr std::size_t kMaxResults = 1000;
inline constexpr std::size_t kMaxResultBytes = 32 * base::kMiB;
inline constexpr std::size_t kMaxArtifacts = 10'000;

/// Whether a path stays inside whichever folder it is joined to, links aside.
bool is_confined(std::string_view path);

/// Only for a message that ReplyChecker::accept() has passed on.
Event as_event(protocol::guest::Message message);

class ReplyChecker {
 public:
  enum class Stage : std::uint8_t { kStarting, kRunning, kArtifacts, kFinished };

  /// No honest guest has more to send than its disk holds.
  explicit ReplyChecker(std::uint64_t disk_bytes) : disk_bytes_(disk_bytes) {}

  /// Whether the message is to be passed on. Throws kGuestFailed if it breaks the protocol.
  bool accept(const protocol::guest::Message& message);

  Stage stage() const { return stage_; }

  /// Lines for the user about what was left out.
  const std::string& omissions() const { return omissions_; }

 private:
  void expect(Stage stage) const;
  bool accept_result(const protocol::guest::Result& result);
  bool accept_file(const protocol::guest::File& file);
  bool accept_data(const protocol::guest::Data& data);

  Stage stage_ = Stage::kStarting;
  std::uint64_t disk_bytes_;
  std::size_t results_ = 0;
  std::size_t result_bytes_ = 0;
  std::size_t artifacts_ = 0;
  std::uint64_t artifact_bytes_ = 0;
  std::string omissions_;
};

}  // namespace mayfly::agent
