// Where AWS's own tools would look for credentials, apart from the keys in the environment.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/time.h"

namespace mayfly::agent {

struct S3Credentials {
  std::string access_key;
  std::string secret_key;
  /// Empty unless the key is a temporary one.
  std::string session_token;
  std::optional<base::WallTime> expires_at;

  /// Throws kInvalid, naming `origin`, unless they are whole and can stand in a header.
  void check(std::string_view origin) const;

  bool operator==(const S3Credentials&) const = default;
};

/// A profile's credential_process.
struct CredentialProcess {
  std::string command;
};

/// What ECS and EKS give a task.
struct ContainerEndpoint {
  std::string url;
  std::string authorization;
};

/// EC2's metadata service, which has the instance's role.
struct InstanceEndpoint {
  std::string url;
};

using CredentialSource =
    std::variant<S3Credentials, CredentialProcess, ContainerEndpoint, InstanceEndpoint>;
using AwsVariables = std::map<std::string, std::string>;

/// HOME and the AWS_ variables. On EC2, the one for the metadata service has its default.
AwsVariables aws_variables();

/// Reads the files anew, and sends nothing. Throws kInvalid if there is no source that it can use.
CredentialSource find_credential_source(const AwsVariables& variables);

}  // namespace mayfly::agent
