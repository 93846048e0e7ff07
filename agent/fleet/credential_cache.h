// The credentials that requests to S3 are signed with. They are read again before they expire, and
// whenever S3 refuses them.
#pragma once

#include "agent/config/fleet_config.h"

namespace mayfly::agent::fleet {

/// Every failure is kBusy.
class CredentialCache {
 public:
  /// Credentials from the environment, if any, are used until S3 refuses them. A key that is not
  /// temporary is never replaced.
  CredentialCache(S3Credentials from_environment, CredentialReader read)
      : current_(std::move(from_environment)),
        is_from_environment_(!current_.access_key.empty()),
        read_(std::move(read)) {}

  Task<S3Credentials> get();

  /// Returns whether get() now gives other credentials than those that S3 refused.
  Task<bool> replace(S3Credentials refused);

  bool is_from_environment() const { return is_from_environment_; }

 private:
  bool expires_within(std::chrono::seconds time) const;
  bool is_due() const;
  Task<> read(const char* why);

  S3Credentials current_;
  bool is_from_environment_;
  CredentialReader read_;
  AsyncMutex reading_;
  Clock::time_point next_early_read_;
};

}  // namespace mayfly::agent::fleet
