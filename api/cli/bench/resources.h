// The sandboxes and snapshots of mayfly bench, which are deleted even when it is interrupted.
#pragma once

#include <string>

#include "api/cli/signals.h"
#include "base/json.h"

namespace mayfly::api::cli {

/// Under PostponedSignals, a request runs to its end, so what it makes is known and can be deleted.
/// The next one then throws. `host` is for a fleet.
base::Value post(const std::string& path, const std::string& body, const std::string& host = {});

inline constexpr const char* kWriteMebibyte = "head -c 1048576 /dev/urandom > written";

/// A sandbox or a snapshot, which is deleted with this object.
class Resource {
 public:
  explicit Resource(const base::Value& reply) : id_(reply["id"].string()) {}
  Resource(const Resource&) = delete;
  ~Resource();

  const std::string& id() const { return id_; }
  std::string path() const;

  /// Returns the command's output, and throws if it fails.
  std::string exec(const std::string& command) const;

 private:
  std::string id_;
};

/// The request for a sandbox with these fields, by default of the base template.
std::string sandbox_request(base::Json fields);
base::Value create_sandbox(const base::Json& fields, const std::string& host = {});

}  // namespace mayfly::api::cli
