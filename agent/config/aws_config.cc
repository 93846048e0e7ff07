#include "agent/config/aws_config.h"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "agent/store/folders.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

using AwsProfile = std::map<std::string, std::string>;

constexpr const char* kInstanceVariable = "AWS_EC2_METADATA_SERVICE_ENDPOINT";

std::string value_in(const AwsVariables& values, const std::string& name,
                     const std::string& otherwise = "") {
  const auto found = values.find(name);
  return found == values.end() || found->second.empty() ? otherwise : found->second;
}

/// Adds the settings of one section that the profile lacks.
void read_aws_section(const Path& file, const std::string& name, AwsProfile& profile) {
  if (std::error_code ignored; !exists(file, ignored)) {
    return;
  }
  const std::string text = base::read_file(file, base::kMiB);
  std::istringstream lines(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  bool is_inside = false;
  for (std::string whole; std::getline(lines, whole);) {
    const std::string_view line = base::trim(whole);
    const std::size_t equals = line.find('=');
    if (line.starts_with('[')) {
      is_inside = base::trim(line.substr(1, line.find(']') - 1)) == name;
    } else if (is_inside && equals != line.npos) {
      profile.try_emplace(base::fold(line.substr(0, equals)), base::trim(line.substr(equals + 1)));
    }
  }
}

AwsProfile read_aws_profile(const AwsVariables& variables, const std::string& name) {
  const std::string folder = value_in(variables, "HOME") + "/.aws/";
  const Path config = expand_home(value_in(variables, "AWS_CONFIG_FILE", folder + "config"));
  AwsProfile profile;
  read_aws_section(
      expand_home(value_in(variables, "AWS_SHARED_CREDENTIALS_FILE", folder + "credentials")), name,
      profile);
  read_aws_section(config, "profile " + name, profile);
  if (name == "default") {
    read_aws_section(config, name, profile);
  }
  return profile;
}

std::optional<ContainerEndpoint> container_endpoint(const AwsVariables& variables) {
  const std::string path = value_in(variables, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  const std::string url = path.empty() ? value_in(variables, "AWS_CONTAINER_CREDENTIALS_FULL_URI")
                                       : "http://169.254.170.2" + path;
  if (url.empty()) {
    return std::nullopt;
  }
  const std::string file = value_in(variables, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token = file.empty() ? value_in(variables, "AWS_CONTAINER_AUTHORIZATION_TOKEN")
                                         : base::read_file(file, base::kMiB);
  return ContainerEndpoint{url, std::string(base::trim(token))};
}

/// Elsewhere, the metadata service's address is somebody else's.
bool is_on_ec2() {
  std::string vendor;
  std::getline(std::ifstream("/sys/class/dmi/id/sys_vendor"), vendor);
  return vendor == "Amazon EC2";
}

}  // namespace

void S3Credentials::check(std::string_view origin) const {
  if (access_key.empty() || secret_key.empty() ||
      (access_key + session_token).find_first_of(" \t\r\n") != std::string::npos) {
    base::fail(base::ErrorKind::kInvalid,
               "{} must give a key's id and its secret, with no space in the id or the token",
               origin);
  }
}

AwsVariables aws_variables() {
  AwsVariables variables;
  for (char* const* each = environ; *each != nullptr; ++each) {
    const std::string name(*each, std::string_view(*each).find_first_of('=') + 1);
    if (name.starts_with("AWS_") || name == "HOME=") {
      if (const std::string_view value = base::trim(*each + name.size()); !value.empty()) {
        variables[name.substr(0, name.size() - 1)] = value;
      }
    }
  }
  if (is_on_ec2()) {
    variables.try_emplace(kInstanceVariable, "http://169.254.169.254");
  }
  return variables;
}

CredentialSource find_credential_source(const AwsVariables& variables) {
  const std::string name = value_in(variables, "AWS_PROFILE", "default");
  const AwsProfile profile = read_aws_profile(variables, name);
  // Going on to the next place would act as somebody else than AWS's tools do.
  if (variables.contains("AWS_WEB_IDENTITY_TOKEN_FILE") || profile.contains("role_arn") ||
      profile.contains("sso_role_name")) {
    if (!profile.contains("credential_process")) {
      base::fail(base::ErrorKind::kInvalid,
                 "mayfly neither assumes an AWS role nor signs on itself. Set AWS_PROFILE to a "
                 "profile with \"credential_process = aws configure export-credentials --profile "
                 "NAME\"");
    }
  } else if (profile.contains("aws_access_key_id")) {
    S3Credentials keys{value_in(profile, "aws_access_key_id"),
                       value_in(profile, "aws_secret_access_key"),
                       value_in(profile, "aws_session_token")};
    keys.check("the AWS profile " + base::printable(name));
    return keys;
  }
  if (profile.contains("credential_process")) {
    return CredentialProcess{profile.at("credential_process")};
  }
  if (profile.empty() && name != "default") {
    base::fail(base::ErrorKind::kInvalid, "there is no AWS profile {}", base::printable(name));
  }
  if (const auto container = container_endpoint(variables)) {
    return *container;
  }
  if (variables.contains(kInstanceVariable) &&
      base::fold(value_in(variables, "AWS_EC2_METADATA_DISABLED")) != "true") {
    return InstanceEndpoint{variables.at(kInstanceVariable)};
  }
  base::fail(base::ErrorKind::kInvalid,
             "no AWS profile or role has credentials for S3. Put them in ~/.aws/credentials, or "
             "start the agent with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
}

}  // namespace mayfly::agent
