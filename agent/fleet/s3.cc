#include "agent/fleet/s3.h"

#include <algorithm>
#include <map>
#include <set>

#include "agent/net/digest.h"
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

std::string element_of(std::string_view xml, std::string_view name) {
  const std::vector<std::string> texts = elements_of(xml, name);
  return texts.empty() ? "" : texts.front();
}

std::string error_code_in(const HttpReply& reply) { return element_of(reply.body, "Code"); }

/// An error may come with status 200, if the server sent that before it had done the work.
bool is_done(const HttpReply& reply) {
  return reply.status / 100 == 2 && !reply.body.contains("<Error");
}

bool is_missing(const HttpReply& reply) {
  return reply.status == 404 && error_code_in(reply) == "NoSuchKey";
}

bool is_listing(const HttpReply& reply) {
  return reply.status == 200 && reply.body.contains("</ListBucketResult>");
}

bool may_pass(const HttpReply& reply) {
  const std::string code = error_code_in(reply);
  return reply.status >= 500 || reply.status == 429 || code == "RequestTimeout" ||
         code == "InternalError" || code == "SlowDown";
}

bool refuses_credentials(const HttpReply& reply) {
  const std::string code = error_code_in(reply);
  return code.contains("Token") || code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch";
}

/// The one that a request should have been signed for. Empty if that was not what was wrong.
std::string region_asked_for(const HttpReply& reply) {
  const std::string region = element_of(reply.body, "Region");
  return error_code_in(reply) == "AuthorizationHeaderMalformed" && url_encoded(region) == region
             ? region
             : "";
}

}  // namespace

std::string sign_for_s3(const S3Credentials& credentials, const std::string& region,
                        const std::string& host, const HttpRequest& request,
                        const std::string& body_sha256, base::WallTime now) {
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

  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const std::string key =
      hmac(hmac(hmac(hmac("AWS4" + credentials.secret_key, day), region), "s3"), "aws4_request");
  const std::string statement =
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256(canonical));
  return lines +
         fmt::format(
             "Authorization: AWS4-HMAC-SHA256 Credential={}/{},SignedHeaders={},Signature={}\r\n",
             credentials.access_key, scope, names, to_hex(hmac(key, statement)));
}

/// Every request of ours can be repeated. The caller judges the reply, which may be an error.
Task<HttpReply> S3::send(HttpRequest request, std::string body_sha256) {
  request.is_repeatable = true;
  HttpReply reply;
  std::string failure;
  for (int tries = 1; tries <= kS3Tries; ++tries) {
    const S3Credentials credentials = co_await credentials_.get();
    const std::string region = region_;
    request.fields =
        sign_for_s3(credentials, region, folder_.authority(), request, body_sha256, Clock::wall());
    failure.clear();
    try {
      reply = co_await client_.ask(folder_, request, kS3Limit);
    } catch (const base::Error& error) {
      failure = error.what();
    }
    if (failure.empty() && (request.method == "GET" ? reply.status == 200 : is_done(reply))) {
      break;
    }
    bool is_worth_repeating = true;
    if (!failure.empty() || may_pass(reply)) {
      const auto pause = kFirstPause * (tries < kS3Tries ? 1 << (tries - 1) : 0);
      co_await sleep_for(pause);
    } else if (const std::string right = region_asked_for(reply); !right.empty()) {
      region_ = right;
      is_worth_repeating = right != region;
    } else if (refuses_credentials(reply) ||
               (reply.status == 403 && !credentials_.is_from_environment())) {
      is_worth_repeating = co_await credentials_.replace(credentials);
    } else {
      is_worth_repeating = false;
    }
    if (!is_worth_repeating) {
      break;
    }
  }
  if (!failure.empty()) {
    base::fail(base::ErrorKind::kBusy, "this needs S3, and {}", failure);
  }
  co_return reply;
}

void S3::fail_on(const HttpReply& reply) const {
  const std::string code = error_code_in(reply);
  base::fail(base::ErrorKind::kBusy, "this needs S3, and {} answers {} {}", folder_.text(),
             reply.status,
             code.empty() ? "with something else than was asked" : base::printable(code));
}

Task<> S3::put(std::string key, std::string bytes, std::string sha256) {
  HttpRequest request{"PUT", folder_.path + "/" + key, "", std::move(bytes)};
  const HttpReply reply = co_await send(std::move(request), std::move(sha256));
  if (!is_done(reply)) {
    fail_on(reply);
  }
}

Task<std::optional<std::string>> S3::get(std::string key) {
  HttpRequest request{"GET", folder_.path + "/" + key};
  HttpReply reply = co_await send(std::move(request), sha256(""));
  if (reply.status != 200 && !is_missing(reply)) {
    fail_on(reply);
  }
  co_return reply.status == 200 ? std::optional(std::move(reply.body)) : std::nullopt;
}

Task<HttpReply> S3::list(std::string bucket, std::string name, std::string token) {
  const std::string prefix = (folder_.path + "/" + name + "/").substr(bucket.size() + 1);
  const std::string target = fmt::format(
      "{}?{}list-type=2&prefix={}", bucket.empty() ? "/" : bucket,
      token.empty() ? "" : "continuation-token=" + url_encoded(token) + "&", url_encoded(prefix));
  return send({"GET", target}, sha256(""));
}

/// An object has the same URL in both styles, and only a listing tells them apart: the root lists
/// objects if the host names the bucket, and otherwise lists buckets or is refused.
Task<std::string> S3::find_bucket(std::string name) {
  if (bucket_) {
    co_return *bucket_;
  }
  std::string bucket;
  const HttpReply at_root = co_await list(bucket, name, "");
  if (!is_listing(at_root)) {
    bucket = folder_.path.substr(0, folder_.path.find('/', 1));
    const HttpReply below = co_await list(bucket, name, "");
    if (!is_listing(below)) {
      fail_on(is_missing(below) ? at_root : below);
    }
  }
  bucket_ = bucket;
  co_return bucket;
}

Task<> S3::remove_folder(std::string name) {
  const std::string bucket = co_await find_bucket(name);
  const std::string prefix = (folder_.path + "/" + name + "/").substr(bucket.size() + 1);
  std::set<std::string> tokens;
  for (std::string token; tokens.insert(token).second;) {
    const HttpReply page = co_await list(bucket, name, token);
    if (!is_listing(page)) {
      fail_on(page);
    }
    const std::vector<std::string> keys = elements_of(page.body, "Key");
    for (const std::string& key : keys) {
      if (key.starts_with(prefix) &&
          key.find_first_not_of("0123456789abcdef", prefix.size()) == key.npos) {
        const HttpRequest removal{"DELETE", fmt::format("{}/{}", bucket, key)};
        const HttpReply reply = co_await send(removal, sha256(""));
        if (!is_done(reply) && !is_missing(reply)) {
          fail_on(reply);
        }
      }
    }
    if (element_of(page.body, "IsTruncated") != "true") {
      co_return;
    }
    token = element_of(page.body, "NextContinuationToken");
  }
  base::fail(base::ErrorKind::kBusy, "this needs S3, and a listing of {} never ends",
             folder_.text());
}

}  // namespace mayfly::agent::fleet
