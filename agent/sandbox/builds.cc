#include "agent/sandbox/builds.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/sandbox/host_state.h"
#include "agent/store/full_disk.h"
#include "agent/templates/bake.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

/// No quota holds a running VM's CPU time or its writes, so more than this is for the operator.
constexpr std::uint32_t kMaxTenantVcpus = 2;
constexpr std::uint64_t kMaxTenantDisk = 16 * base::kGiB;

constexpr std::size_t kMaxNameLength = 63;

FileRef new_file(Services& services, const std::string& tenant, std::string_view part) {
  return services.files.claim(fmt::format("{}/{}.{}", kLayersFolder, base::random_hex(16), part),
                              tenant);
}

/// Boots the disk of `stack`, and puts what it saves in place of the state and the memory.
Task<> bake_anew(Services& services, const std::string& tenant, Origin& origin,
                 protocol::guest::Prepare prepare) {
  const VmSpec& spec = origin.spec;
  LayerStack& stack = origin.stack;
  services.check_room_to_store(tenant);
  const Quotas::Share share = services.quotas.take_memory(tenant, spec.memory_bytes);
  BakeJob job{.spec = spec, .prepare = std::move(prepare), .tenant = tenant};
  job.files = co_await services.templates.boot_files();

  if (stack.disk.empty()) {
    job.image_checksum = co_await compute_checksum(stack.image->path(), spec.disk_bytes);
  }
  co_await verify_stack(stack);

  const FileRef disk = new_file(services, tenant, kDiskFile);
  protocol::control::Drive drive = stack.drive({});
  job.files.image = std::move(drive.image);
  job.files.disk = std::move(drive.layers);
  stack.disk.push_back(disk);
  stack.state = new_file(services, tenant, kStateFile);
  stack.memory = {new_file(services, tenant, kMemoryFile)};
  job.disk = disk->path();
  job.state = stack.state->path();
  job.memory = stack.memory[0]->path();
  const Progress progress = quietly;
  try {
    co_await bake(std::move(job), services.runtime, services.files.checksummer(), progress);
  } catch (const base::Error& error) {
    throw naming_full_disk(error);
  }

  for (const FileRef& file : {stack.state, stack.memory[0], disk}) {
    file->measure();
  }
  stack.digest = digest_of_state(stack.state->open());
  co_await merge_if_deep(stack, spec, services.files, tenant);
  co_await services.files.sync();
  origin.built_in.reset();
  origin.is_template = false;
}

void check_template_name(const Services& services, const std::string& name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789._-";
  if (name.empty() || name.size() > kMaxNameLength || std::isalnum(name.front() & 0xff) == 0 ||
      name.find_first_not_of(kAllowed) != std::string::npos) {
    base::fail(
        ErrorKind::kInvalid,
        "\"{}\" cannot be a template's \"name\". Use up to {} letters, digits, dots, hyphens "
        "and underscores, with a letter or a digit first",
        base::printable(name), kMaxNameLength);
  }
  if (services.templates.has(name)) {
    base::fail(ErrorKind::kConflict, "the template {} is built in. Choose another \"name\"", name);
  }
}

/// A named server runs with the operator's secrets, and for every tenant.
void check_may_change(const Services& services, const Caller& caller, const std::string& name) {
  const auto servers = base::Value::parse_json(services.config.servers, "the named servers");
  for (const auto& [server, spec] : servers.members()) {
    const auto used = spec.find("template");
    if (caller.tenant == kOperatorTenant && used && base::fold(used->string()) == name) {
      require_operator(caller, "change a template that a named MCP server uses");
    }
  }
}

base::Json audit_details(const TenantTemplate& built) {
  return {{"template", built.spec.template_name},
          {"digest", built.stack.digest},
          {"sources", built.spec.sources}};
}

Task<> publish(Services& services, const Caller& caller, const TenantTemplate& built,
               std::string sandbox_id) {
  const TenantTemplate* old =
      services.tenant_templates.find(built.tenant, built.spec.template_name);
  const std::string replaced = old != nullptr ? old->stack.state->name() : "";
  co_await services.tenant_templates.put(built);
  services.runtime.pool().forget(replaced);
  base::Json details = audit_details(built);
  details["sandbox"] = sandbox_id;
  co_await services.record_audit(caller, "template.create", details);
}

Task<> withdraw(Services& services, const Caller& caller, TenantTemplate built) {
  co_await services.tenant_templates.remove(built.tenant, built.spec.template_name);
  services.runtime.pool().forget(built.stack.state->name());
  co_await services.record_audit(caller, "template.delete", audit_details(built));
}

}  // namespace

Upload::Upload(Services& services, const Caller& caller, std::uint64_t disk_bytes)
    : services_(services), tenant_(caller.tenant), disk_bytes_(disk_bytes) {
  if (disk_bytes > kMaxTenantDisk) {
    require_operator(caller,
                     fmt::format("have a disk of over {} GiB", kMaxTenantDisk / base::kGiB));
  }
  services_.check_room_to_store(tenant_);
  image_ = new_file(services_, tenant_, "image");
  file_ = image_->create();
  base::check(::ftruncate(file_.get(), static_cast<off_t>(disk_bytes)), "cannot size the image");
}

Task<> Upload::write(std::uint64_t offset, std::string_view bytes) {
  if (offset > disk_bytes_ || bytes.size() > disk_bytes_ - offset) {
    base::fail(ErrorKind::kInvalid, "a piece of the image lies beyond its {} bytes", disk_bytes_);
  }
  const auto job = [&] { base::write_at(file_, offset, base::bytes_in(bytes), "the image"); };
  try {
    co_await worker_.run(job);
  } catch (const base::Error& error) {
    throw naming_full_disk(error);
  }
  image_->measure();
  services_.check_room_to_store(tenant_);
}

Task<Origin> Upload::finish(protocol::guest::Profile profile, std::vector<std::string> sources) {
  const auto job = [&] { base::sync_file(file_, "the image"); };
  co_await worker_.run(job);
  file_ = {};
  image_->measure();
  const Definition& like = services_.templates.find("base");
  Origin origin{.spec = {.template_name = "image",
                         .vcpus = like.vcpus,
                         .memory_bytes = like.memory_bytes,
                         .disk_bytes = disk_bytes_,
                         .profile = std::move(profile),
                         .preload = like.preload,
                         .sources = std::move(sources)},
                .stack = {.image = image_}};
  co_return origin;
}

void BuildsHandle::check(const NewBuild& build) const {
  if (build.name) {
    check_template_name(host_.services, *build.name);
  }
  build.sandbox.network.check(caller());
  if (build.vcpus > kMaxTenantVcpus) {
    require_operator(caller(), fmt::format("have over {} CPUs", kMaxTenantVcpus));
  }
  check_memory_fits(host_.services, build.memory_bytes.value_or(0));
}

Upload BuildsHandle::upload(std::uint64_t disk_bytes) const {
  return {host_.services, caller(), disk_bytes};
}

Task<SandboxHandle> BuildsHandle::start(NewBuild build, std::string template_name) const {
  check(build);
  Origin origin = co_await find_origin(host_.services, caller(), template_name);
  co_return co_await start(std::move(build), std::move(origin));
}

Task<SandboxHandle> BuildsHandle::start(NewBuild build, Origin origin) const {
  check(build);
  VmSpec& spec = origin.spec;
  const bool can_be_restored = origin.stack.state && spec.profile.user.empty() &&
                               build.vcpus.value_or(spec.vcpus) == spec.vcpus &&
                               build.memory_bytes.value_or(spec.memory_bytes) == spec.memory_bytes;
  if (!can_be_restored) {
    if (origin.stack.state) {
      co_await host_.services.fetch_and_verify(origin.stack);
    }
    spec.vcpus = build.vcpus.value_or(spec.vcpus);
    spec.memory_bytes = build.memory_bytes.value_or(spec.memory_bytes);
    protocol::guest::Prepare prepare{.profile = spec.profile,
                                     .warmth = protocol::guest::Warmth::kNone};
    prepare.profile.user.clear();
    co_await bake_anew(host_.services, caller().tenant, origin, std::move(prepare));
  }
  build.sandbox.origin = std::move(origin);
  if (build.name) {
    build.sandbox.metadata["building"] = *build.name;
  }
  const LocalHandle here(host_, context_);
  co_return co_await here.create(std::move(build.sandbox));
}

Task<TenantTemplate> BuildsHandle::finish(const SandboxHandle& sandbox, std::string name) const {
  check_template_name(host_.services, name);
  check_may_change(host_.services, caller(), name);
  Origin origin{.spec = sandbox.record().config.spec};
  origin.spec.template_name = std::move(name);
  origin.stack = co_await sandbox.sandbox_->use_exclusively(&Sandbox::capture, &caller());
  protocol::guest::Prepare prepare{.preload = origin.spec.preload,
                                   .profile = origin.spec.profile,
                                   .warmth = protocol::guest::Warmth::kWherePossible};
  co_await bake_anew(host_.services, caller().tenant, origin, std::move(prepare));
  const TenantTemplate built{caller().tenant, Clock::wall(), std::move(origin.spec),
                             std::move(origin.stack)};
  co_await uninterrupted(publish(host_.services, caller(), built, sandbox.record().id));
  co_return built;
}

Task<> BuildsHandle::remove_template(std::string name,
                                     const std::optional<std::string>& tenant) const {
  host_.act_for_template(context_, name, tenant);
  const TenantTemplate* own = find_own(host_.services, caller().tenant, name);
  if (own == nullptr) {
    base::fail(ErrorKind::kConflict, "the template {} is built in, and cannot be deleted", name);
  }
  check_may_change(host_.services, caller(), own->spec.template_name);
  return uninterrupted(withdraw(host_.services, caller(), *own));
}

}  // namespace mayfly::agent
