// The files that a VM starts from, and the request that hands them to a VMM.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "agent/store/layer_stack.h"
#include "protocol/control.h"

namespace mayfly::agent {

inline constexpr const char* kKernelCommandLine = "console=ttyS0 quiet panic=-1 reboot=k";

/// The three parts of a save, as they appear in file names.
inline constexpr const char* kStateFile = "state";
inline constexpr const char* kMemoryFile = "memory";
inline constexpr const char* kDiskFile = "disk";

/// The open files of a template. A boot needs neither the state nor the memory.
struct TemplateFiles {
  base::Fd kernel;
  base::Fd initrd;
  base::Fd image;
  /// Sealed layers over the image, oldest first.
  std::vector<base::Fd> disk;
  base::Fd state;
  base::Fd memory;
  /// SHA-256 of the state.
  std::string digest;
};

/// Boots the template's kernel.
struct ColdBoot {
  std::shared_ptr<const TemplateFiles> files;
};

/// Restores the template's snapshot.
struct BakedTemplate {
  std::shared_ptr<const TemplateFiles> files;
};

using VmSource = std::variant<ColdBoot, BakedTemplate, LayerStack>;

/// Whether it is a built-in template, and so holds nothing that a tenant has made.
bool is_built_in(const VmSource& source);

/// With both requests, the guest's writes go only to `private_layer`, and the network is unplugged.
protocol::control::Boot boot_request(const TemplateFiles& files, const VmSpec& spec,
                                     base::Fd private_layer);
/// For any source but a ColdBoot.
protocol::control::Restore restore_request(const VmSource& source, base::Fd private_layer);

/// For Restore::working_set, or nothing if the stack has not been rehearsed. Many of the pages that
/// count as read are never touched, so mapping those pays only while no request waits.
base::Fd rehearsed_pages(const LayerStack& stack, bool with_reads);

}  // namespace mayfly::agent
