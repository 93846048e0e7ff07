// A saved VM, as files that it may share with others: a template's, then a layer for each save.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/store/files.h"
#include "base/json.h"
#include "protocol/control.h"
#include "protocol/guest.h"

namespace mayfly::agent {

/// The kind of VM, which stays the same through every save and fork.
struct VmSpec {
  std::string template_name;
  std::uint32_t vcpus = 1;
  std::uint64_t memory_bytes = 0;
  std::uint64_t disk_bytes = 0;

  // What a template that is made from such a VM starts with.
  protocol::guest::Profile profile;
  std::vector<std::string> preload;
  /// The digests of the image and the templates that it came from, oldest first.
  std::vector<std::string> sources;

  /// Roughly what it takes in memory.
  std::uint64_t weight() const;
};

struct LayerStack {
  /// SHA-256 of the state, which names the newest layers by their ids.
  std::string digest;
  FileRef state;
  FileRef image;
  /// Oldest first.
  std::vector<FileRef> memory;
  std::vector<FileRef> disk;

  std::vector<FileRef> files() const;

  /// The size of the files that are not its template's.
  std::uint64_t own_bytes() const;

  protocol::control::Drive drive(base::Fd private_layer) const;
  protocol::control::Restore restore_request(base::Fd private_layer) const;
  protocol::control::Restack restack_request() const;
};

base::Json to_json(const VmSpec& spec);
VmSpec read_vm_spec(const base::Value& json);

base::Json to_json(const LayerStack& stack);
LayerStack read_stack(const base::Value& json, Files& files, const std::string& tenant);

/// Blocks while it reads the file, which is small.
std::string digest_of_state(const base::Fd& state);

/// Gives each layer among the files of a save its checksum, unless it has one. Syncing is left to
/// the caller.
Task<> add_checksums(std::vector<FileRef> files);

/// Throws kCorrupt, naming the file, if a layer or the image is damaged. The state has a checksum
/// that every restore checks.
Task<> verify_stack(const LayerStack& stack);

/// Merges the newest layers if there are many. The stack then holds the same, in fewer files.
Task<> merge_if_deep(LayerStack& stack, const VmSpec& spec, Files& files,
                     const std::string& tenant);

}  // namespace mayfly::agent
