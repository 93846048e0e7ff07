#include "agent/config/fleet_config.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "agent/config/settings.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

constexpr std::size_t kShortestFleetKey = 32;

std::string text_of(const Settings& settings, const std::string& key) {
  return settings.contains(key) ? std::string(base::trim(settings.at(key))) : "";
}

void require(const Settings& settings, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!settings.contains(key)) {
      base::fail(base::ErrorKind::kInvalid, "with etcd, {} must be set too", key);
    }
  }
}

bool has_s3_keys(const Settings& settings) {
  return settings.contains("AWS_ACCESS_KEY_ID") || settings.contains("AWS_SECRET_ACCESS_KEY");
}

/// As BUCKET.s3.example.org does. Only the server can say for sure.
bool may_name_bucket(const std::string& host) {
  return host.contains('.') && !host.starts_with("s3.") && !Address::parse(host);
}

}  // namespace

void add_fleet_defaults(Settings& settings, const std::string& own_url) {
  if (text_of(settings, "etcd").empty()) {
    return;
  }
  for (FleetConfig unused; const Setting& secret : fleet_secrets(unused)) {
    if (const auto value = environment(secret.key.c_str())) {
      settings[secret.key] = *value;
    }
  }
  if (!has_s3_keys(settings)) {
    // An agent with nowhere to get them from should say so now, and not at its first save.
    find_credential_source(aws_variables());
  }
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  settings.try_emplace("host-name", name.data());
  // One that listens on every address cannot tell at which of them its peers would find it.
  const std::string listen = text_of(settings, "listen");
  if (!listen.starts_with("0.0.0.0:") && !listen.starts_with("[::]:")) {
    settings.try_emplace("advertise", own_url);
  }
}

std::optional<FleetConfig> read_fleet_config(const Settings& settings) {
  if (text_of(settings, "etcd").empty()) {
    if (settings.contains("s3")) {
      base::fail(base::ErrorKind::kInvalid, "with s3, etcd must be set too");
    }
    return std::nullopt;
  }
  FleetConfig fleet;
  apply_settings(fleet_settings(fleet), settings);
  apply_settings(fleet_secrets(fleet), settings);
  require(settings, {"s3"});
  if (fleet.s3.path.empty() && !may_name_bucket(fleet.s3.server.host)) {
    base::fail(base::ErrorKind::kInvalid, "s3 must end in a bucket, as in {}/mayfly",
               fleet.s3.text());
  }
  if (has_s3_keys(settings)) {
    require(settings, {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"});
    fleet.credentials.check("the environment");
  } else {
    // A session token is of no use without its key.
    fleet.credentials = {};
  }
  if (settings.contains("MAYFLY_ETCD_USER") || settings.contains("MAYFLY_ETCD_PASSWORD")) {
    require(settings, {"MAYFLY_ETCD_USER", "MAYFLY_ETCD_PASSWORD"});
  }
  require(settings, {"advertise", "host-name", "MAYFLY_FLEET_KEY"});
  if (fleet.key.size() < kShortestFleetKey) {
    base::fail(base::ErrorKind::kInvalid, "MAYFLY_FLEET_KEY must have at least {} characters",
               kShortestFleetKey);
  }
  return fleet;
}

}  // namespace mayfly::agent
