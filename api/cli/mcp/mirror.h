// Keeps a shared folder and its copy in one sandbox in step.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/hosting/spec.h"
#include "api/cli/mcp/host_folder.h"
#include "api/cli/sandbox_files.h"
#include "api/wire/mcp.h"

namespace mayfly::api::cli {

class Mirror {
 public:
  explicit Mirror(hosting::Share share)
      : share_(std::move(share)), host_(share_.path), exclusions_(share_.exclude, share_.path) {}

  /// Makes the copy like the folder, but for changes that have yet to be taken back.
  void sync_in(SandboxFiles& guest);

  /// Where both have changed, the copy's version is saved beside the folder's.
  void sync_out(SandboxFiles& guest);

  /// A line for each entry that could not be brought in or taken back, since the last call.
  std::string take_notes();

 private:
  /// What each side had when the two were last in step.
  struct Known {
    Stamp host;
    Stamp guest;
  };

  Stamps list_copy(SandboxFiles& guest);
  void note_left_out(std::vector<std::string> entries);
  void push(SandboxFiles& guest, const std::string& path, const Stamp& host, const Stamp& copy);
  void pull(SandboxFiles& guest, const std::string& path, const Stamp& copy);
  void pull_link(const std::string& path, const Stamp& copy);
  bool pull_changes(SandboxFiles& guest, const Stamps& copy);
  void remove(const std::string& path);
  void attempt(std::string_view what, const std::string& path, const std::function<void()>& step);

  hosting::Share share_;
  HostFolder host_;
  Exclusions exclusions_;
  /// What the sandbox has made under excluded names. Each is named once.
  std::set<std::string> excluded_in_copy_;
  /// The sizes and times of excluded and refused entries, by which a file that was moved there is
  /// known.
  std::set<std::pair<std::uint64_t, std::uint64_t>> unsaved_;
  std::map<std::string, Known> known_;
  bool is_new_ = true;
  /// How many more bytes this call may write back.
  std::uint64_t room_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace mayfly::api::cli
