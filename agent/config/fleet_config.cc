#include "agent/config/fleet_config.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <climits>
#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using Texts = std::map<std::string, std::string>;

constexpr std::size_t kShortestFleetKey = 32;
constexpr std::string_view kPlainCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

std::string text_of(const Texts& settings, const std::string& key) {
  return settings.contains(key) ? std::string(base::trim(settings.at(key))) : "";
}

std::string required(const Texts& settings, const std::string& key) {
  std::string text = text_of(settings, key);
  if (text.empty()) {
    base::fail(base::ErrorKind::kInvalid, "with etcd, {} must be set too", key);
  }
  return text;
}

/// It will stand in a header or a path.
std::string plain_word(std::string word, std::string_view key) {
  if (word.size() > HOST_NAME_MAX || word.find_first_not_of(kPlainCharacters) != word.npos) {
    base::fail(base::ErrorKind::kInvalid,
               "{} must be up to {} letters, digits, dots, hyphens and underscores", key,
               HOST_NAME_MAX);
  }
  return word;
}

std::optional<std::uint16_t> positive_number(std::string_view text) {
  std::uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number > 0 ? std::optional(number)
                                                                 : std::nullopt;
}

bool has_s3_keys(const Texts& settings) {
  return settings.contains("AWS_ACCESS_KEY_ID") || settings.contains("AWS_SECRET_ACCESS_KEY");
}

S3Credentials read_credentials(const Texts& settings) {
  if (!has_s3_keys(settings)) {
    return {};
  }
  S3Credentials credentials{.access_key = required(settings, "AWS_ACCESS_KEY_ID"),
                            .secret_key = required(settings, "AWS_SECRET_ACCESS_KEY"),
                            .session_token = text_of(settings, "AWS_SESSION_TOKEN")};
  credentials.check("the environment");
  return credentials;
}

/// As BUCKET.s3.example.org does. Only the server can say for sure.
bool may_name_bucket(const std::string& host) {
  return host.contains('.') && !host.starts_with("s3.") && !gateway::Address::parse(host);
}

}  // namespace

void add_fleet_defaults(Texts& settings, const std::string& own_url) {
  if (text_of(settings, "etcd").empty()) {
    return;
  }
  for (const char* name : {"MAYFLY_FLEET_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                           "AWS_SESSION_TOKEN", "MAYFLY_ETCD_USER", "MAYFLY_ETCD_PASSWORD"}) {
    if (const auto value = environment(name)) {
      settings[name] = *value;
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

std::optional<FleetConfig> read_fleet_config(const Texts& settings) {
  FleetConfig fleet;
  const std::string endpoints = text_of(settings, "etcd");
  for (const auto line : std::views::split(endpoints, '\n')) {
    if (const auto url = base::trim({line.begin(), line.end()}); !url.empty()) {
      fleet.etcd.push_back(ServerUrl::parse(url, "etcd"));
    }
  }
  if (fleet.etcd.empty()) {
    if (settings.contains("s3")) {
      base::fail(base::ErrorKind::kInvalid, "with s3, etcd must be set too");
    }
    return std::nullopt;
  }
  fleet.s3 = ServerUrl::parse(required(settings, "s3"), "s3");
  if (fleet.s3.path.empty() && !may_name_bucket(fleet.s3.server.host)) {
    base::fail(base::ErrorKind::kInvalid, "s3 must end in a bucket, as in {}/mayfly",
               fleet.s3.text());
  }
  fleet.credentials = read_credentials(settings);
  if (settings.contains("s3-region")) {
    fleet.s3_region = plain_word(base::fold(settings.at("s3-region")), "s3-region");
  }
  if (settings.contains("MAYFLY_ETCD_USER") || settings.contains("MAYFLY_ETCD_PASSWORD")) {
    fleet.etcd_login.user = required(settings, "MAYFLY_ETCD_USER");
    fleet.etcd_login.password = required(settings, "MAYFLY_ETCD_PASSWORD");
  }
  fleet.advertise = ServerUrl::parse(required(settings, "advertise"), "advertise");
  fleet.host_name = plain_word(base::fold(required(settings, "host-name")), "host-name");
  fleet.key = required(settings, "MAYFLY_FLEET_KEY");
  if (fleet.key.size() < kShortestFleetKey) {
    base::fail(base::ErrorKind::kInvalid, "MAYFLY_FLEET_KEY must have at least {} characters",
               kShortestFleetKey);
  }
  for (const auto& [key, file] : {std::pair("fleet-ca-file", &fleet.ca_file),
                                  {"etcd-certificate", &fleet.etcd_certificate}}) {
    *file = settings.contains(key) ? absolute(expand_home(text_of(settings, key))) : Path();
  }
  if (settings.contains("host-lease-seconds")) {
    const auto seconds = positive_number(text_of(settings, "host-lease-seconds")).value_or(0);
    if (seconds < 2) {
      base::fail(base::ErrorKind::kInvalid, "host-lease-seconds must be from 2 to 65535");
    }
    fleet.lease = std::chrono::seconds(seconds);
  }
  return fleet;
}

}  // namespace mayfly::agent
