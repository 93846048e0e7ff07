#include "agent/sandbox/origin.h"

#include "agent/store/keys.h"
#include "base/text.h"

namespace mayfly::agent {

const TenantTemplate* find_own(const Services& services, const std::string& tenant,
                               const std::string& name) {
  const std::string folded = base::fold(name);
  const TenantTemplate* own = services.tenant_templates.find(tenant, folded);
  if (own != nullptr || services.templates.has(folded)) {
    return own;
  }
  std::string known;
  for (const Definition& definition : services.templates.catalog()) {
    known += (known.empty() ? "" : ", ") + definition.name;
  }
  for (const TenantTemplate* each : services.tenant_templates.list(tenant)) {
    known += ", " + each->spec.template_name;
  }
  base::fail(base::ErrorKind::kNotFound, "there is no template \"{}\". The templates are: {}",
             base::printable(name), base::printable(known, 1000));
}

Origin origin_of(const TenantTemplate& own) {
  Origin origin{.spec = own.spec, .stack = own.stack, .is_template = true};
  origin.spec.sources.push_back(own.stack.digest);
  return origin;
}

void check_memory_fits(const Services& services, std::uint64_t memory_bytes) {
  if (memory_bytes > services.runtime.admission().budget()) {
    base::fail(base::ErrorKind::kInvalid, "\"memory_mb\" is more than this host's {}",
               services.runtime.admission().budget() / base::kMiB);
  }
}

Task<Origin> find_origin(Services& services, const Caller& caller, const std::string& name,
                         std::optional<std::uint64_t> memory_bytes) {
  if (const TenantTemplate* own = find_own(services, caller.tenant, name)) {
    if (memory_bytes && memory_bytes != own->spec.memory_bytes) {
      base::fail(base::ErrorKind::kInvalid,
                 "\"memory_mb\" must be the template's {}. For another size, build one from it",
                 own->spec.memory_bytes / base::kMiB);
    }
    co_return origin_of(*own);
  }
  Definition definition = services.templates.find(name);
  if (memory_bytes && memory_bytes != definition.memory_bytes) {
    require_operator(caller, "choose memory_mb, since each size has to be baked");
    check_memory_fits(services, *memory_bytes);
    definition.memory_bytes = *memory_bytes;
  }
  const Progress progress = quietly;
  Origin origin{.is_template = true};
  origin.built_in = co_await services.templates.get(definition, progress);
  if (!exists(origin.built_in->snapshot_folder) || !exists(origin.built_in->image_file)) {
    // The cache has been cleared since the template was opened.
    services.templates.discard(*origin.built_in);
    origin.built_in = co_await services.templates.get(definition, progress);
  }
  try {
    origin.stack = co_await services.kept_templates.get(*origin.built_in);
  } catch (const base::Error& error) {
    if (error.kind() != base::ErrorKind::kCorrupt) {
      throw;
    }
    services.templates.discard(*origin.built_in);
    base::fail(error.kind(), "{}. The next call will bake the template again", error.what());
  }
  origin.spec = origin.built_in->spec;
  co_return origin;
}

}  // namespace mayfly::agent
