// Builds a tenant's template: a sandbox starts from an image or another template, the client runs
// its steps there, and the sandbox's disk is then booted afresh and baked.
#pragma once

#include <optional>
#include <string>

#include "agent/async/worker.h"
#include "agent/sandbox/handles.h"

namespace mayfly::agent {

/// A disk image that a client sends. Only a guest's kernel ever reads what is in it.
class Upload {
 public:
  Upload(Services& services, const Caller& caller, std::uint64_t disk_bytes);

  Task<> write(std::uint64_t offset, std::string_view bytes);

  /// With no state and no memory. `sources` are the client's word.
  Task<Origin> finish(protocol::guest::Profile profile, std::vector<std::string> sources);

 private:
  Services& services_;
  std::string tenant_;
  std::uint64_t disk_bytes_;
  FileRef image_;
  base::Fd file_;
  Worker worker_;
};

struct NewBuild {
  /// The template that it is meant to become, if that is known.
  std::optional<std::string> name;
  std::optional<std::uint32_t> vcpus;
  std::optional<std::uint64_t> memory_bytes;
  NewSandbox sandbox;
};

class BuildsHandle : public Handle {
 public:
  using Handle::Handle;

  /// Refuses what start() would, so that no image is sent in vain.
  void check(const NewBuild& build) const;
  Upload upload(std::uint64_t disk_bytes) const;
  /// Commands in the sandbox run as root.
  Task<SandboxHandle> start(NewBuild build, Origin origin) const;
  Task<SandboxHandle> start(NewBuild build, std::string template_name) const;
  /// The sandbox runs on. If this throws, any template that had the name stays.
  Task<TenantTemplate> finish(const SandboxHandle& sandbox, std::string name) const;
  /// Sandboxes and snapshots that came from it keep its files.
  Task<> remove_template(std::string name, const std::optional<std::string>& tenant) const;
};

}  // namespace mayfly::agent
