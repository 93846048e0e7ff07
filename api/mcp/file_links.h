// The files of results, kept for a while at addresses that cannot be guessed.
//
// All files of one result lie end to end in one nameless file, and a link names a range of it.
// The range is signed, so that a link to one file gives no other.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "agent/async/worker.h"
#include "agent/store/folders.h"
#include "api/server/exchange.h"
#include "api/wire/mcp.h"
#include "base/random.h"

namespace mayfly::api::mcp {

using agent::Task;
// This door speaks in the messages, sessions and specs that agent/hosting declares.
using namespace agent::hosting;

class FileLinks {
 public:
  static constexpr std::chrono::minutes kLifetime{60};
  /// Of one tenant. Its oldest make way for new ones.
  static constexpr std::uint64_t kMaxBytes = base::kGiB;
  static constexpr std::size_t kMaxBundles = 256;

  struct Bundle {
    std::string id;
    std::string tenant;
    agent::Clock::time_point end;
    base::Fd file;
    std::uint64_t size = 0;
    std::string key = base::random_hex(16);

    /// START-END-SIGNATURE
    std::string signed_range(std::uint64_t start, std::uint64_t stop) const;
    /// The path of a link to the bytes from `start` to the present end.
    std::string path_from(std::uint64_t start, std::string_view name) const;
    void truncate(std::uint64_t new_size);
  };

  FileLinks(agent::Path folder, std::string id_prefix)
      : folder_(std::move(folder)), id_prefix_(std::move(id_prefix)) {}

  std::shared_ptr<Bundle> add(const std::string& tenant);
  Task<> append(std::shared_ptr<Bundle> bundle, std::string bytes);

  /// Replies with the file. Throws kNotFound.
  Task<> send(Exchange& exchange, std::string id, std::string range);

  Task<> drop_expired_periodically();

 private:
  void drop_expired();
  void make_room(const std::string& tenant);

  agent::Path folder_;
  std::string id_prefix_;
  /// Oldest first.
  std::list<std::shared_ptr<Bundle>> bundles_;
  agent::Worker disk_;
};

}  // namespace mayfly::api::mcp
