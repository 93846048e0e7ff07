// A folder in an S3 bucket, addressed by path. Keys need no escapes.
#pragma once

#include <optional>
#include <string>

#include "agent/http/client.h"
#include "base/time.h"

namespace mayfly::agent::fleet {

/// The header lines of Signature Version 4. A query in the target is sorted and escaped already.
std::string sign_for_s3(const S3Credentials& credentials, const std::string& host,
                        const HttpRequest& request, const std::string& body_sha256,
                        base::WallTime now);

/// What may pass is tried again, a few times. Every failure is kBusy.
class S3 {
 public:
  S3(ServerUrl folder, S3Credentials credentials, HttpClient& client)
      : folder_(std::move(folder)), credentials_(std::move(credentials)), client_(client) {}

  /// The caller has the hash already, and the server checks it.
  Task<> put(std::string key, std::string bytes, std::string sha256);
  /// Nothing if there is no such key.
  Task<std::optional<std::string>> get(std::string key);

  /// Every key that starts with "<name>/".
  Task<> remove_folder(std::string name);

 private:
  Task<HttpReply> send(HttpRequest request, std::string body_sha256);

  ServerUrl folder_;
  S3Credentials credentials_;
  HttpClient& client_;
};

}  // namespace mayfly::agent::fleet
