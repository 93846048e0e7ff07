#include "agent/fleet/aws_credentials.h"

#include <unistd.h>

#include <ctime>

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/net/http_client.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

constexpr std::chrono::seconds kSourceLimit{30};
constexpr std::size_t kMaxCredentialBytes = 64 * base::kKiB;

/// RFC 3339. Credentials whose time cannot be read are renewed once S3 refuses them.
std::optional<base::WallTime> expiry_in(const std::string& text) {
  std::tm parts{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  while (rest != nullptr && (*rest == '.' || (*rest >= '0' && *rest <= '9'))) {
    ++rest;
  }
  if (rest == nullptr || ::strptime(rest, "%z", &parts) == nullptr) {
    return std::nullopt;
  }
  const std::chrono::seconds offset(parts.tm_gmtoff);
  return base::WallTime(std::chrono::seconds(::timegm(&parts)) - offset);
}

Task<> run_credential_process(std::string command, std::string& output) {
  base::Pipe pipe = base::make_pipe();
  base::Process process(
      {.argv = {"sh", "-c", command}, .descriptors = {-1, pipe.writer.get(), STDERR_FILENO}});
  pipe.writer = {};
  Stream stream(std::move(pipe.reader));
  for (bool more = true; more;) {
    const std::string_view bytes = co_await stream.read();
    if (output.append(bytes).size() > kMaxCredentialBytes) {
      base::fail(base::ErrorKind::kBusy, "credential_process printed over {} bytes",
                 kMaxCredentialBytes);
    }
    more = !bytes.empty();
  }
  const int status = co_await exit_status(process);
  if (status != 0) {
    base::fail(base::ErrorKind::kBusy, "credential_process ended with status {}", status);
  }
}

/// These endpoints are on the machine's own link, which no proxy can reach for it.
Task<Lookup> look_up_past_proxy(const Dialer& dialer, Destination destination) {
  Lookup lookup = co_await dialer.look_up(std::move(destination));
  lookup.by_proxy = lookup.found.empty();
  co_return lookup;
}

Task<std::string> ask_endpoint(HttpClient& client, std::string method, std::string url,
                               std::string field) {
  if ((url + field).find_first_of("\r\n") != std::string::npos || url.contains(' ')) {
    base::fail(base::ErrorKind::kInvalid, "the URL or the token for credentials is malformed");
  }
  const RequestUrl parts = RequestUrl::parse(url, "the endpoint for credentials");
  const HttpRequest request{std::move(method), parts.target, field.empty() ? "" : field + "\r\n"};
  const HttpReply reply = co_await client.ask(parts.origin, request, kSourceLimit);
  if (reply.status != 200) {
    base::fail(base::ErrorKind::kBusy, "{} answers {}", parts.origin.text(), reply.status);
  }
  co_return std::string(base::trim(reply.body));
}

/// Version 2 of the service, which every instance has.
Task<std::string> ask_instance(HttpClient& client, InstanceEndpoint endpoint) {
  const std::string root = endpoint.url.substr(0, endpoint.url.find_last_not_of('/') + 1);
  const std::string token = co_await ask_endpoint(client, "PUT", root + "/latest/api/token",
                                                  "X-aws-ec2-metadata-token-ttl-seconds: 60");
  const std::string field = "X-aws-ec2-metadata-token: " + token;
  const std::string roles = root + "/latest/meta-data/iam/security-credentials/";
  const std::string role = co_await ask_endpoint(client, "GET", roles, field);
  co_return co_await ask_endpoint(client, "GET", roles + role, field);
}

/// EC2 has the next credentials ready this long before the old ones expire.
constexpr std::chrono::minutes kRenewalMargin{5};
constexpr std::chrono::seconds kPauseBetweenEarlyReads{30};

}  // namespace

Task<S3Credentials> read_aws_credentials(AwsVariables variables, Dialer dialer) {
  const CredentialSource source = find_credential_source(variables);
  if (const auto* keys = std::get_if<S3Credentials>(&source)) {
    co_return *keys;
  }
  std::string output;
  if (const auto* process = std::get_if<CredentialProcess>(&source)) {
    const bool in_time =
        co_await within(kSourceLimit, run_credential_process(process->command, output));
    if (!in_time) {
      base::fail(base::ErrorKind::kBusy, "credential_process took over {} s", kSourceLimit.count());
    }
    co_return parse_credentials(output, "credential_process");
  }
  Dialer direct = dialer;
  direct.look_up = std::bind_front(look_up_past_proxy, std::cref(dialer));
  HttpClient client(direct);
  if (const auto* container = std::get_if<ContainerEndpoint>(&source)) {
    const std::string& token = container->authorization;
    const std::string field = token.empty() ? "" : "Authorization: " + token;
    output = co_await ask_endpoint(client, "GET", container->url, field);
  } else {
    output = co_await ask_instance(client, std::get<InstanceEndpoint>(source));
  }
  co_return parse_credentials(output, "the endpoint for credentials");
}

CredentialReader aws_credentials_here(const Dialer& dialer) {
  return std::bind_front(read_aws_credentials, aws_variables(), dialer);
}

S3Credentials parse_credentials(std::string_view text, std::string_view origin) {
  S3Credentials credentials;
  try {
    const auto json = base::Value::parse_json(text, origin);
    const auto member = [&](const char* key) { return json.find(key) ? json[key].string() : ""; };
    credentials = {member("AccessKeyId"), member("SecretAccessKey"),
                   member(json.find("Token") ? "Token" : "SessionToken"),
                   expiry_in(member("Expiration"))};
  } catch (const base::Error&) {
    // The parser's own message may quote a secret.
    base::fail(base::ErrorKind::kInvalid, "{} did not give credentials in JSON", origin);
  }
  credentials.check(origin);
  return credentials;
}

std::string credentials_text(const S3Credentials& credentials) {
  return base::to_json_text(
      {{"AccessKeyId", credentials.access_key},
       {"SecretAccessKey", credentials.secret_key},
       {"SessionToken", credentials.session_token},
       {"Expiration", credentials.expires_at.transform(base::time_text).value_or("")}});
}

bool CredentialCache::expires_within(std::chrono::seconds time) const {
  return current_.access_key.empty() ||
         (current_.expires_at && *current_.expires_at <= Clock::wall() + time);
}

bool CredentialCache::is_due() const {
  return expires_within({}) || (expires_within(kRenewalMargin) && Clock::now() >= next_early_read_);
}

Task<> CredentialCache::read(const char* why) {
  next_early_read_ = Clock::now() + kPauseBetweenEarlyReads;
  try {
    current_ = co_await read_();
    is_from_environment_ = false;
  } catch (const base::Error& error) {
    base::fail(base::ErrorKind::kBusy, "this needs S3, {}: {}", why, error.what());
  }
}

Task<S3Credentials> CredentialCache::get() {
  if (is_due()) {
    const AsyncMutex::Lock lock = co_await reading_.lock();
    try {
      if (is_due()) {
        co_await read("and its credentials cannot be read");
      }
    } catch (const base::Error& error) {
      if (expires_within({})) {
        throw;
      }
      log_warning(fmt::format("credentials are about to expire: {}", error.what()));
    }
  }
  co_return current_;
}

Task<bool> CredentialCache::replace(S3Credentials refused) {
  const AsyncMutex::Lock lock = co_await reading_.lock();
  if (current_ == refused && (!is_from_environment_ || !refused.session_token.empty())) {
    co_await read("which refuses the credentials, and no newer ones can be read");
  }
  co_return current_ != refused;
}

}  // namespace mayfly::agent::fleet
