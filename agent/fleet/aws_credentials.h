// Gets the current credentials for S3 from the source that the machine's AWS settings name.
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

}  // namespace mayfly::agent::fleet
