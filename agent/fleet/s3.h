// A folder in an S3 bucket, which is named by the URL's host or by the start of its path.
// Keys need no escapes.
#pragma once

#include <optional>
#include <string>

#include "agent/fleet/aws_credentials.h"
#include "agent/net/http_client.h"
#include "base/time.h"

namespace mayfly::agent::fleet {

/// The header lines of Signature Version 4. A query in the target is sorted and escaped already.
std::string sign_for_s3(const S3Credentials& credentials, const std::string& region,
                        const std::string& host, const HttpRequest& request,
                        const std::string& body_sha256, base::WallTime now);

/// What may pass is tried again, a few times. Every failure is kBusy.
class S3 {
 public:
  S3(ServerUrl folder, std::string region, CredentialCache& credentials, HttpClient& client)
      : folder_(std::move(folder)),
        region_(std::move(region)),
        credentials_(credentials),
        client_(client) {}

  /// The caller has the hash already, and the server checks it.
  Task<> put(std::string key, std::string bytes, std::string sha256);
  /// Nothing if there is no such key.
  Task<std::optional<std::string>> get(std::string key);

  /// Every key that starts with "<name>/". If it returns, they are gone.
  Task<> remove_folder(std::string name);

 private:
  Task<HttpReply> send(HttpRequest request, std::string body_sha256);
  [[noreturn]] void fail_on(const HttpReply& reply) const;
  Task<HttpReply> list(std::string bucket, std::string name, std::string token);
  Task<std::string> find_bucket(std::string name);

  ServerUrl folder_;
  std::string region_;
  /// The part of the folder's path that names the bucket, once the server has shown which it is.
  std::optional<std::string> bucket_;
  CredentialCache& credentials_;
  HttpClient& client_;
};

}  // namespace mayfly::agent::fleet
