// The settings that make an agent one of a fleet.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/config/aws_config.h"
#include "agent/net/url.h"
#include "agent/store/folders.h"

namespace mayfly::agent {

/// Both are empty if there is none.
struct EtcdLogin {
  std::string user;
  std::string password;
};

using CredentialReader = std::function<Task<S3Credentials>()>;

struct FleetConfig {
  std::vector<ServerUrl> etcd;
  EtcdLogin etcd_login;
  /// The bucket, which is in its host or starts its path, and perhaps a folder in that.
  ServerUrl s3;
  std::string s3_region = "us-east-1";
  /// From the environment, which cannot renew them. Empty if it has none.
  S3Credentials credentials;
  /// For an agent in the emulated host. Without it, the agent looks on its own machine.
  CredentialReader read_credentials;
  ServerUrl advertise;
  std::string host_name;
  /// What the agents prove themselves with.
  std::string key;
  /// Both are PEM, and optional.
  Path ca_file;
  Path etcd_certificate;
  /// How long after its last sign of life a host counts as gone.
  std::chrono::seconds lease{10};
};

/// Adds what comes from the environment and the machine, if `settings` name a fleet.
void add_fleet_defaults(std::map<std::string, std::string>& settings, const std::string& own_url);

/// Nothing if the settings name no fleet. Throws kInvalid, naming the key.
std::optional<FleetConfig> read_fleet_config(const std::map<std::string, std::string>& settings);

}  // namespace mayfly::agent
