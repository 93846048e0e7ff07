#include "agent/runtime/vm_source.h"

#include <fcntl.h>

#include <algorithm>

namespace mayfly::agent {
namespace {

namespace control = protocol::control;

/// A duplicate would share its flags and offset with every other VMM's, and any could change them.
base::Fd reopen(const base::Fd& file) {
  base::Fd own(::open(fmt::format("/proc/self/fd/{}", file.get()).c_str(), O_RDONLY | O_CLOEXEC));
  // A network file system cannot open a deleted file again.
  return own ? std::move(own) : file.duplicate();
}

control::Drive drive_of(const TemplateFiles& files, base::Fd private_layer) {
  control::Drive drive{.image = reopen(files.image), .private_layer = std::move(private_layer)};
  std::ranges::transform(files.disk, std::back_inserter(drive.layers), reopen);
  return drive;
}

}  // namespace

bool is_built_in(const VmSource& source) {
  const auto* stack = std::get_if<LayerStack>(&source);
  return stack != nullptr ? stack->state->name().starts_with(kTemplatesFolder)
                          : std::holds_alternative<BakedTemplate>(source);
}

control::Boot boot_request(const TemplateFiles& files, const VmSpec& spec, base::Fd private_layer) {
  control::Boot request{.vcpus = spec.vcpus,
                        .memory_bytes = spec.memory_bytes,
                        .kernel = reopen(files.kernel),
                        .initrd = reopen(files.initrd),
                        .command_line = kKernelCommandLine,
                        .unplugged = 1};
  request.drives.push_back(drive_of(files, std::move(private_layer)));
  return request;
}

control::Restore restore_request(const VmSource& source, base::Fd private_layer) {
  if (const auto* stack = std::get_if<LayerStack>(&source)) {
    return stack->restore_request(std::move(private_layer));
  }
  const TemplateFiles& files = *std::get<BakedTemplate>(source).files;
  control::Restore request{.state = reopen(files.state)};
  request.memory_layers.push_back(reopen(files.memory));
  request.drives.push_back(drive_of(files, std::move(private_layer)));
  return request;
}

base::Fd rehearsed_pages(const LayerStack& stack, bool with_reads) {
  const std::optional<snapshot::WorkingSet>& set = stack.state->working_set;
  if (!set) {
    return {};
  }
  return snapshot::pack_working_set(std::span(set->read).first(with_reads ? set->read.size() : 0),
                                    set->written);
}

}  // namespace mayfly::agent
