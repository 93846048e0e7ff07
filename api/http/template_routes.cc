#include "api/http/template_routes.h"

#include <cstring>

#include <nlohmann/json.hpp>

#include "agent/sandbox/builds.h"
#include "agent/sandbox/fields.h"
#include "api/server/frame_source.h"
#include "api/server/routing.h"
#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

constexpr std::uint32_t kMaxCpus = 32;
constexpr std::uint32_t kMaxDiskMib = 1024 * 1024;
/// Every sandbox's record holds what the request says about its image.
constexpr std::size_t kMaxDescriptionBytes = 128 * base::kKiB;

base::Json describe_template(const agent::Definition& definition) {
  return {{"name", definition.name},
          {"cpu", definition.vcpus},
          {"memory_mb", definition.memory_bytes / base::kMiB},
          {"built_in", true}};
}

base::Json describe_template(const agent::TenantTemplate& own) {
  const agent::VmSpec& spec = own.spec;
  return {{"name", spec.template_name},
          {"tenant", own.tenant},
          {"cpu", spec.vcpus},
          {"memory_mb", spec.memory_bytes / base::kMiB},
          {"built_in", false},
          {"disk_mb", spec.disk_bytes / base::kMiB},
          {"created_at", base::time_text(own.created_at)},
          {"digest", own.stack.digest},
          {"sources", spec.sources},
          {"user", spec.profile.user},
          {"workdir", spec.profile.folder}};
}

/// A template has no id, so the operator names its tenant.
void act_for_named_tenant(Request& request) {
  if (const auto tenant = request.query("tenant")) {
    request.act_for(agent::tenant_named(*tenant), {{"template", request.ids.at(0)}});
  }
}

struct BuildRequest {
  agent::Size size;
  agent::NewSandbox sandbox;
};

/// All that can be refused is, before an image is sent or a VM is booted.
BuildRequest read_build(Request& request, const base::Value& body) {
  const auto read_cpus = [](const base::Value& cpu) { return cpu.integer(1U, kMaxCpus); };
  BuildRequest build{.size = {body.find("cpu").transform(read_cpus),
                              body.find("memory_mb").transform(read_memory)},
                     .sandbox = {.network = agent::read_network_options(body)}};
  read_lifecycle(body, build.sandbox.lifecycle);
  if (const auto name = body.find("name")) {
    agent::check_template_name(request.agent.services(), base::fold(name->string()));
    build.sandbox.metadata["building"] = base::fold(name->string());
  }
  build.sandbox.network.check(request.caller);
  agent::check_size(request.agent.services(), request.caller, build.size);
  return build;
}

protocol::guest::Profile read_profile(const base::Value& body) {
  protocol::guest::Profile profile{agent::read_env(body), agent::read_text(body, "user"),
                                   agent::read_text(body, "workdir")};
  if (!profile.folder.empty() && !agent::is_path(profile.folder)) {
    body["workdir"].reject("must be a path");
  }
  return profile;
}

Task<> start_build(Request& request, agent::Origin origin, BuildRequest build) {
  build.sandbox.origin = co_await agent::begin_build(request.agent.services(), request.caller,
                                                     std::move(origin), build.size);
  const agent::SandboxRef sandbox =
      co_await request.agent.sandboxes().create(request.caller, std::move(build.sandbox));
  co_await request.reply(describe(*sandbox), 201);
}

Task<> receive_image(FrameSource& frames, agent::Upload& upload) {
  while (true) {
    co_await frames.advance_in_time();
    if (frames.is(FrameType::kGo)) {
      break;
    }
    std::uint64_t offset = 0;
    if (!frames.is(FrameType::kData) || frames.payload().size() < sizeof(offset)) {
      FrameSource::reject("a piece of the image, or a frame of type G");
    }
    std::memcpy(&offset, frames.payload().data(), sizeof(offset));
    co_await upload.write(offset, frames.payload().substr(sizeof(offset)));
  }
  co_await frames.advance_in_time();
  if (!frames.has_ended()) {
    FrameSource::reject("nothing after the frame of type G");
  }
}

}  // namespace

Task<> get_templates(Request& request) {
  const agent::Services& services = request.agent.services();
  base::Json list = base::Json::array();
  for (const agent::Definition& definition : services.templates.catalog()) {
    list.push_back(describe_template(definition));
  }
  const auto wanted = request.listed_tenant();
  for (const std::string& tenant : services.tenant_templates.tenants()) {
    if (request.caller.lists(tenant, wanted)) {
      for (const agent::TenantTemplate* own : services.tenant_templates.list(tenant)) {
        list.push_back(describe_template(*own));
      }
    }
  }
  return request.reply(list);
}

Task<> get_template(Request& request) {
  act_for_named_tenant(request);
  const agent::Services& services = request.agent.services();
  const std::string& name = request.ids.at(0);
  const agent::TenantTemplate* own = agent::find_own(services, request.caller.tenant, name);
  return request.reply(own != nullptr ? describe_template(*own)
                                      : describe_template(services.templates.find(name)));
}

Task<> post_template(Request& request) {
  std::string text = co_await request.text();
  const base::Value body = co_await request.parse(text);
  body.allow_only({"name", "sandbox_id"});
  const std::string name = base::fold(body["name"].string());
  const std::string id = base::fold(body["sandbox_id"].string());
  const bool is_answered = co_await route_to_sandbox(request, id, std::move(text));
  if (is_answered) {
    co_return;
  }
  const agent::SandboxRef sandbox = request.sandbox(id);
  agent::TenantTemplate built;
  co_await request.unless_hung_up(agent::into(
      built, agent::finish_build(request.agent.services(), request.caller, *sandbox, name)));
  co_await request.reply(describe_template(built), 201);
}

Task<> delete_template(Request& request) {
  act_for_named_tenant(request);
  co_await agent::remove_template(request.agent.services(), request.caller, request.ids.at(0));
  co_await request.reply_no_content();
}

Task<> post_build(Request& request) {
  const base::Value body = co_await request.json();
  body.allow_only({"from", "name", "cpu", "memory_mb", "ttl_seconds", "egress", "secrets"});
  BuildRequest build = read_build(request, body);
  const std::string from = body["from"].string();
  agent::Origin origin =
      co_await agent::find_origin(request.agent.services(), request.caller, from);
  co_await start_build(request, std::move(origin), std::move(build));
}

Task<> post_build_from_image(Request& request) {
  FrameSource frames(request.exchange);
  const std::string json = co_await frames.expect(FrameType::kRequest);
  if (json.size() > kMaxDescriptionBytes) {
    base::fail(base::ErrorKind::kTooLarge, "the request's JSON is over {} KiB",
               kMaxDescriptionBytes / base::kKiB);
  }
  const auto body = co_await request.parse(json);
  body.allow_only({"disk_mb", "env", "user", "workdir", "sources", "name", "cpu", "memory_mb",
                   "ttl_seconds", "egress", "secrets"});
  BuildRequest build = read_build(request, body);
  const protocol::guest::Profile profile = read_profile(body);
  const auto sources = body.find("sources").transform(&base::Value::strings);
  const std::vector<std::string> digests = sources.value_or(std::vector<std::string>());

  request.hold(protocol::kMaxFramePayload);
  agent::Upload upload(request.agent.services(), request.caller,
                       body["disk_mb"].integer(1U, kMaxDiskMib) * base::kMiB);
  co_await receive_image(frames, upload);
  agent::Origin origin = co_await upload.finish(profile, digests);
  co_await start_build(request, std::move(origin), std::move(build));
}

}  // namespace mayfly::api::http
