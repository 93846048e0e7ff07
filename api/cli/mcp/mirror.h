// Keeps a shared folder and its copy in one sandbox in step.
#pragma once

#include <map>
#include <string>

#include "api/cli/mcp/host_folder.h"
#include "api/cli/sandbox_files.h"
#include "api/mcp/spec.h"

namespace mayfly::api::cli {

class Mirror {
 public:
  explicit Mirror(mcp::Share share) : share_(std::move(share)), host_(share_.path) {}

  /// Makes the copy like the folder, but for changes that have yet to be taken back.
  void bring_in(SandboxFiles& guest);

  /// Where both have changed, the copy's version is saved beside the folder's.
  void take_back(SandboxFiles& guest);

  /// A line for each entry that could not be brought in or taken back, since the last call.
  std::string take_notes();

 private:
  /// What each side had when the two were last in step.
  struct Known {
    Stamp host;
    Stamp guest;
  };

  Stamps list_copy(SandboxFiles& guest) const;
  void push(SandboxFiles& guest, const std::string& path, const Stamp& host, const Stamp& copy);
  void pull(SandboxFiles& guest, const std::string& path, const Stamp& copy);
  bool pull_changes(SandboxFiles& guest, const Stamps& copy);
  void remove(const std::string& path);
  void attempt(std::string_view what, const std::string& path, const std::function<void()>& step);

  mcp::Share share_;
  HostFolder host_;
  std::map<std::string, Known> known_;
  bool is_new_ = true;
  /// How many more bytes this call may write back.
  std::uint64_t room_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace mayfly::api::cli
