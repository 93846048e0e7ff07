// What mayfly bench makes on the agent, and deletes again even when it is interrupted.
#pragma once

#include <string>

#include "base/json.h"

namespace mayfly::api::cli {

/// While it lasts, a signal lets the request under way end, so that what that makes is known and
/// can be deleted. The signal then takes effect. A second one ends the process at once.
class PostponedSignals {
 public:
  PostponedSignals();
  PostponedSignals(const PostponedSignals&) = delete;
  ~PostponedSignals();
};

/// Throws once a signal is waiting. `host` is for a fleet.
base::Value post(const std::string& path, const std::string& body, const std::string& host = {});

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

/// For a sandbox with these fields, by default of the base template.
std::string sandbox_request(base::Json fields);

}  // namespace mayfly::api::cli
