#include "agent/store/layer_stack.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/store/full_disk.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/random.h"
#include "base/units.h"
#include "snapshot/merge.h"

namespace mayfly::agent {
namespace {

namespace control = protocol::control;
using snapshot::LayerKind;

constexpr std::size_t kMergeDepth = 16;
constexpr std::uint64_t kMaxStateBytes = 17 * base::kMiB;

std::vector<base::Fd> open_all(const std::vector<FileRef>& files) {
  std::vector<base::Fd> opened;
  for (const FileRef& file : files) {
    opened.push_back(file->open());
  }
  return opened;
}

base::Json names_of(const std::vector<FileRef>& files) {
  base::Json names = base::Json::array();
  for (const FileRef& file : files) {
    names.push_back(file->name());
  }
  return names;
}

Task<> merge_newest(std::vector<FileRef>& layers, LayerKind kind, std::uint64_t size, Files& files,
                    const std::string& tenant) {
  if (layers.size() < kMergeDepth) {
    co_return;
  }
  const FileRef merged =
      files.claim(fmt::format("{}/{}.merged", kLayersFolder, base::random_hex(16)), tenant);
  const std::vector<base::Fd> sources = open_all(layers);
  const base::Fd target = merged->create();
  std::size_t count = 0;
  const auto job = [&] {
    const auto stack = snapshot::read_layer_stack(sources, kind, size, "the sandbox's");
    // The template's layer is never merged, so that it stays shared.
    count = snapshot::count_to_merge(std::span(stack).subspan(1));
    snapshot::merge_layers(std::span(sources).last(count), std::span(stack).last(count), target);
  };
  try {
    co_await run_blocking(job);
  } catch (const base::Error& error) {
    throw naming_full_disk(error);
  }
  merged->measure();
  merged->note_verified();
  layers.resize(layers.size() - count);
  layers.push_back(merged);
}

}  // namespace

std::uint64_t VmSpec::weight() const { return 2 * base::to_json_text(to_json(*this)).size(); }

std::vector<FileRef> LayerStack::files() const {
  std::vector<FileRef> all = {state, image};
  all.insert(all.end(), memory.begin(), memory.end());
  all.insert(all.end(), disk.begin(), disk.end());
  return all;
}

std::uint64_t LayerStack::own_bytes() const {
  std::uint64_t bytes = state->bytes();
  for (const auto* layers : {&memory, &disk}) {
    for (const FileRef& layer : std::span(*layers).subspan(1)) {
      bytes += layer->bytes();
    }
  }
  return bytes;
}

control::Drive LayerStack::drive(base::Fd private_layer) const {
  return {
      .image = image->open(), .layers = open_all(disk), .private_layer = std::move(private_layer)};
}

control::Restore LayerStack::restore_request(base::Fd private_layer) const {
  control::Restore request{.state = state->open(), .memory_layers = open_all(memory)};
  request.drives.push_back(drive(std::move(private_layer)));
  return request;
}

control::Restack LayerStack::restack_request() const {
  control::Restack request{.memory_layers = open_all(memory)};
  request.disk_layers.push_back(open_all(disk));
  return request;
}

base::Json to_json(const VmSpec& spec) {
  return {{"template", spec.template_name},
          {"vcpus", spec.vcpus},
          {"memory_bytes", spec.memory_bytes},
          {"disk_bytes", spec.disk_bytes},
          {"env", spec.profile.env},
          {"user", spec.profile.user},
          {"folder", spec.profile.folder},
          {"preload", spec.preload},
          {"sources", spec.sources}};
}

VmSpec read_vm_spec(const base::Value& json) {
  VmSpec spec{.template_name = json["template"].string(),
              .vcpus = json["vcpus"].integer<std::uint32_t>(1),
              .memory_bytes = json["memory_bytes"].integer<std::uint64_t>(1, 1024 * base::kGiB),
              .disk_bytes = json["disk_bytes"].integer<std::uint64_t>(1, 65536 * base::kGiB),
              .profile = {.user = json["user"].string(), .folder = json["folder"].string()},
              .preload = json["preload"].strings(),
              .sources = json["sources"].strings()};
  for (const auto& [name, value] : json["env"].members()) {
    spec.profile.env[name] = value.string();
  }
  return spec;
}

base::Json to_json(const LayerStack& stack) {
  return {{"digest", stack.digest},
          {"state", stack.state->name()},
          {"image", stack.image->name()},
          {"memory", names_of(stack.memory)},
          {"disk", names_of(stack.disk)}};
}

LayerStack read_stack(const base::Value& json, Files& files, const std::string& tenant) {
  const auto claim = [&](const base::Value& name) {
    return files.claim(name.string(), name.string().starts_with(kLayersFolder) ? tenant : "");
  };
  const auto claim_all = [&](const base::Value& names) {
    std::vector<FileRef> layers;
    std::ranges::transform(names.items(), std::back_inserter(layers), claim);
    if (layers.empty()) {
      names.reject("must name a layer");
    }
    return layers;
  };
  return {.digest = json["digest"].string(),
          .state = claim(json["state"]),
          .image = claim(json["image"]),
          .memory = claim_all(json["memory"]),
          .disk = claim_all(json["disk"])};
}

std::string digest_of_state(const base::Fd& state) {
  constexpr std::string_view kWhat = "a snapshot's state";
  std::vector<std::byte> bytes(std::min(base::file_size(state, kWhat), kMaxStateBytes));
  base::read_at(state, 0, bytes, kWhat);
  return "sha256:" + sha256(base::as_text(bytes));
}

Task<> add_checksums(std::vector<FileRef> files) {
  std::erase_if(files, [](const FileRef& file) { return file->name().ends_with(".state"); });
  std::vector<bool> is_new;
  const auto job = [&] {
    std::vector<base::Fd> layers;
    for (const FileRef& file : files) {
      layers.push_back(base::open_file(file->path(), O_RDWR));
      // Starting the write-back now lets it overlap with computing the checksums.
      ::sync_file_range(layers.back().get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    for (std::size_t i = 0; i < files.size(); ++i) {
      is_new.push_back(snapshot::add_checksum(layers[i], files[i]->name()));
    }
  };
  co_await run_blocking(job);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (is_new[i]) {
      files[i]->note_verified();
    }
  }
}

Task<> verify_stack(const LayerStack& stack) {
  std::vector<FileRef> layers = stack.memory;
  layers.insert(layers.end(), stack.disk.begin(), stack.disk.end());
  for (const FileRef& layer : layers) {
    if (!layer->is_verified()) {
      co_await layer->verify();
    }
  }
  if (!stack.disk.empty() && !stack.image->is_verified()) {
    co_await stack.image->verify_as_image_of(*stack.disk.front());
  }
}

Task<> merge_if_deep(LayerStack& stack, const VmSpec& spec, Files& files,
                     const std::string& tenant) {
  co_await merge_newest(stack.memory, LayerKind::kMemory, spec.memory_bytes, files, tenant);
  co_await merge_newest(stack.disk, LayerKind::kDisk, spec.disk_bytes, files, tenant);
}

}  // namespace mayfly::agent
