#include "agent/fleet/s3.h"

#include <map>
#include <set>

#include "agent/digest.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

constexpr int kS3Tries = 4;
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr std::chrono::seconds kS3Limit{60};

/// The text of each such element. None that we read has attributes, children or escapes.
std::vector<std::string> elements_of(std::string_view xml, std::string_view name) {
  const std::string tag = fmt::format("<{}>", name);
  std::vector<std::string> texts;
  for (std::size_t at = 0; (at = xml.find(tag, at)) != xml.npos;) {
    at += tag.size();
    texts.emplace_back(xml.substr(at, xml.find('<', at) - at));
  }
  return texts;
}

std::string error_code_in(const HttpReply& reply) {
  const std::vector<std::string> codes = elements_of(reply.body, "Code");
  return codes.empty() ? "" : codes.front();
}

bool may_pass(const HttpReply& reply) {
  return reply.status >= 500 || reply.status == 429 || error_code_in(reply) == "RequestTimeout";
}

}  // namespace

std::string sign_for_s3(const S3Credentials& credentials, const std::string& host,
                        const HttpRequest& request, const std::string& body_sha256,
                        base::WallTime now) {
  std::string time = base::time_text(now).substr(0, std::size("2026-03-01T12:00:00") - 1) + "Z";
  std::erase_if(time, [](char c) { return c == '-' || c == ':'; });
  const std::string day = time.substr(0, time.find('T'));
  std::map<std::string, std::string> signed_fields = {
      {"host", host}, {"x-amz-content-sha256", body_sha256}, {"x-amz-date", time}};
  if (!credentials.session_token.empty()) {
    signed_fields["x-amz-security-token"] = credentials.session_token;
  }
  std::string canonical_fields;
  std::string names;
  std::string lines;
  for (const auto& [name, value] : signed_fields) {
    canonical_fields += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
    lines += name == "host" ? "" : fmt::format("{}: {}\r\n", name, value);
  }
  const std::string path = request.target.substr(0, request.target.find('?'));
  const std::string query = request.target.substr(std::min(path.size() + 1, request.target.size()));
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, path, query,
                                            canonical_fields, names, body_sha256);

  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, credentials.region);
  const std::string key =
      hmac(hmac(hmac(hmac("AWS4" + credentials.secret_key, day), credentials.region), "s3"),
           "aws4_request");
  const std::string statement =
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256(canonical));
  return lines +
         fmt::format(
             "Authorization: AWS4-HMAC-SHA256 Credential={}/{},SignedHeaders={},Signature={}\r\n",
             credentials.access_key, scope, names, to_hex(hmac(key, statement)));
}

/// Every request of ours can be repeated. A missing key is a reply like any other.
Task<HttpReply> S3::send(HttpRequest request, std::string body_sha256) {
  std::string reason;
  for (int tries = 0; tries < kS3Tries; ++tries) {
    if (tries > 0) {
      co_await sleep_for(kFirstPause * (1 << (tries - 1)));
    }
    request.fields =
        sign_for_s3(credentials_, folder_.authority(), request, body_sha256, base::wall_time());
    HttpReply reply;
    try {
      base::Fd socket = co_await client_.dial(folder_);
      reply = co_await HttpClient::ask(std::move(socket), folder_, request, kS3Limit);
    } catch (const base::Error& error) {
      reason = error.what();
      continue;
    }
    if (reply.status / 100 == 2 || (reply.status == 404 && error_code_in(reply) == "NoSuchKey")) {
      co_return reply;
    }
    reason = fmt::format("{} answers {} {}", folder_.text(), reply.status,
                         base::printable(error_code_in(reply)));
    if (!may_pass(reply)) {
      break;
    }
  }
  base::fail(base::ErrorKind::kBusy, "this needs S3, and {}", reason);
}

Task<> S3::put(std::string key, std::string bytes, std::string sha256) {
  HttpRequest request{"PUT", folder_.path + "/" + key, "", std::move(bytes)};
  co_await send(std::move(request), std::move(sha256));
}

Task<std::optional<std::string>> S3::get(std::string key) {
  HttpRequest request{"GET", folder_.path + "/" + key};
  HttpReply reply = co_await send(std::move(request), sha256(""));
  co_return reply.status == 404 ? std::nullopt : std::optional(std::move(reply.body));
}

/// A page lists up to 1,000 keys. Once they are gone, the first page is the next.
Task<> S3::remove_folder(std::string name) {
  const std::string bucket = folder_.path.substr(0, folder_.path.find('/', 1));
  const std::string prefix = (folder_.path + "/" + name + "/").substr(bucket.size() + 1);
  std::string target = bucket + "?list-type=2&prefix=";
  for (const char each : prefix) {
    target += each == '/' ? "%2F" : std::string(1, each);
  }
  std::set<std::string> removed;
  for (bool more = true; more;) {
    const HttpRequest listing{"GET", target};
    const HttpReply page = co_await send(listing, sha256(""));
    more = false;
    const std::vector<std::string> keys = elements_of(page.body, "Key");
    for (const std::string& key : keys) {
      const bool is_ours = key.starts_with(prefix) &&
                           key.find_first_not_of("0123456789abcdef", prefix.size()) == key.npos;
      if (is_ours && removed.insert(key).second) {
        const HttpRequest removal{"DELETE", bucket + "/" + key};
        co_await send(removal, sha256(""));
        more = true;
      }
    }
  }
}

}  // namespace mayfly::agent::fleet
