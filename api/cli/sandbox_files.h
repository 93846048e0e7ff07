// A sandbox's files, through the API.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "api/cli/client.h"

namespace mayfly::api::cli {

/// As the guest describes it. A link is described by what it leads to.
struct GuestEntry {
  std::string name;
  bool is_folder = false;
  bool is_link = false;
  /// Never with the setuid, setgid or sticky bit.
  mode_t mode = 0;
  std::uint64_t size = 0;
  /// In nanoseconds since 1970.
  std::uint64_t modified = 0;
  /// A link's own text, unless the guest is too old to give it.
  std::string target;
};

struct WriteOptions {
  std::optional<mode_t> mode;
  /// In nanoseconds since 1970.
  std::optional<std::uint64_t> modified;
  /// Also where the sandbox's code may not write.
  bool as_root = false;
};

class SandboxFiles {
 public:
  /// `sandbox` may be the start of an id.
  SandboxFiles(Client client, std::string_view sandbox);

  GuestEntry stat(const std::string& path);
  /// Nothing if it is missing.
  std::optional<GuestEntry> find(const std::string& path);
  std::vector<GuestEntry> list(const std::string& path, bool recursive = false);

  /// Throws if the file is cut off.
  void read(const std::string& path, const std::function<void(std::string_view)>& take);

  /// Sends what is left in `fd`, which errors call `what`.
  void write(const std::string& path, const WriteOptions& options, int fd, std::string_view what);

  void make_folder(const std::string& path, bool as_root);
  void make_link(const std::string& path, const std::string& text, bool as_root);
  void remove(const std::string& path, bool as_root);

  /// For operations that the API has no route for. Runs `command` with `paths` as further
  /// arguments, a batch at a time.
  void apply(const std::vector<std::string>& command, const std::vector<std::string>& paths);

 private:
  std::string request(std::string_view method, const std::string& target);
  std::string route(std::string_view name, const std::string& path) const;

  Client client_;
  std::string sandbox_;
};

}  // namespace mayfly::api::cli
