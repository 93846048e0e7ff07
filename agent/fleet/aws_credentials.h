// The credentials that requests to S3 are signed with, from the source that the machine's AWS
// settings name.
#pragma once

#include <string>
#include <string_view>

#include "agent/config/fleet_config.h"
#include "agent/net/dialer.h"

namespace mayfly::agent::fleet {

Task<S3Credentials> read_aws_credentials(AwsVariables variables, Dialer dialer);

/// The same, with this process's variables.
CredentialReader aws_credentials_here(const Dialer& dialer);

/// The JSON that a credential_process prints, and that both endpoints serve.
S3Credentials parse_credentials(std::string_view text, std::string_view origin);
std::string credentials_text(const S3Credentials& credentials);

/// Reads them again before they expire, and whenever S3 refuses them. Every failure is kBusy.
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
