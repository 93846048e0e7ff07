// Builds a tenant's template: a sandbox starts from an image or another template, the client runs
// its steps there, and the sandbox's disk is then booted afresh and baked.
#pragma once

#include <optional>
#include <string>

#include "agent/async/worker.h"
#include "agent/sandbox/origin.h"
#include "agent/sandbox/sandbox.h"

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

struct Size {
  std::optional<std::uint32_t> vcpus;
  std::optional<std::uint64_t> memory_bytes;
};

/// Throws if the caller may not have it.
void check_size(const Services& services, const Caller& caller, const Size& size);

/// What the sandbox of a build starts from. It has this size, and its commands run as root.
Task<Origin> begin_build(Services& services, const Caller& caller, Origin origin, Size size);

/// Throws kInvalid unless a tenant's template can have this name.
void check_template_name(const Services& services, const std::string& name);

/// The sandbox runs on. If this throws, any template that had the name stays.
Task<TenantTemplate> finish_build(Services& services, const Caller& caller, Sandbox& sandbox,
                                  std::string name);

/// Sandboxes and snapshots that came from it keep its files.
Task<> remove_template(Services& services, const Caller& caller, std::string name);

}  // namespace mayfly::agent
