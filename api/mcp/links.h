// Files that were too large for a result, kept for a while at addresses that cannot be guessed.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "agent/async/worker.h"
#include "api/http/request.h"

namespace mayfly::api::mcp {

using agent::Task;

class Links {
 public:
  static constexpr std::chrono::minutes kLifetime{60};
  /// Of one tenant. Its oldest make way for new ones.
  static constexpr std::uint64_t kMaxBytes = base::kGiB;
  static constexpr std::size_t kMaxLinks = 256;

  struct Link {
    std::string id;
    std::string tenant;
    agent::Clock::time_point end;
    base::Fd file;
    std::uint64_t size = 0;
  };

  Links(agent::Path folder, std::string id_prefix)
      : folder_(std::move(folder)), id_prefix_(std::move(id_prefix)) {}

  /// It expires with its link, as it does if it grows past the limit.
  std::weak_ptr<Link> add(const std::string& tenant);
  Task<> append(std::weak_ptr<Link> weak, std::string bytes);

  /// Replies with the file. Throws kNotFound.
  Task<> send(http::Exchange& exchange, std::string id);

  void drop_expired();

 private:
  void make_room(const std::string& tenant);

  agent::Path folder_;
  std::string id_prefix_;
  /// Oldest first.
  std::list<std::shared_ptr<Link>> links_;
  agent::Worker disk_;
};

}  // namespace mayfly::api::mcp
