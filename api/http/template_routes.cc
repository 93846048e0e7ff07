// Templates, and the sandboxes in which they are built.

#include <cstring>

#include <nlohmann/json.hpp>

#include "agent/sandbox/fields.h"
#include "api/http/handlers.h"
#include "api/server/frame_source.h"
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

base::Json describe_template(const agent::TemplateInfo& info) {
  return std::visit([](const auto* found) { return describe_template(*found); }, info);
}

agent::NewBuild read_build(const base::Value& body) {
  const auto read_cpus = [](const base::Value& cpu) { return cpu.integer(1U, kMaxCpus); };
  agent::NewBuild build{.name = body.find("name").transform(
                            [](const base::Value& name) { return base::fold(name.string()); }),
                        .vcpus = body.find("cpu").transform(read_cpus),
                        .memory_bytes = body.find("memory_mb").transform(read_memory),
                        .sandbox = {.network = agent::read_network_options(body)}};
  read_lifecycle(body, build.sandbox.lifecycle);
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
  const agent::TemplatesHandle templates = co_await request.service.templates(request.context);
  base::Json list = base::Json::array();
  for (const agent::TemplateInfo& info : templates.list(request.query("tenant"))) {
    list.push_back(describe_template(info));
  }
  co_await request.reply(list);
}

Task<> get_template(Request& request) {
  const agent::TemplatesHandle templates = co_await request.service.templates(request.context);
  const agent::TemplateInfo info = templates.find(request.ids.at(0), request.query("tenant"));
  co_await request.reply(describe_template(info));
}

Task<> post_template(Request& request) {
  const agent::BuildsHandle builds = co_await request.service.builds(request.context);
  const base::Value body = co_await request.json();
  body.allow_only({"name", "sandbox_id"});
  const std::string name = base::fold(body["name"].string());
  const std::string id = base::fold(body["sandbox_id"].string());
  const agent::SandboxHandle sandbox =
      co_await request.service.open(request.context, id, agent::Intent::kUse);
  agent::TenantTemplate built;
  co_await request.unless_hung_up(agent::into(built, builds.finish(sandbox, name)));
  co_await request.reply(describe_template(built), 201);
}

Task<> delete_template(Request& request) {
  const agent::BuildsHandle builds = co_await request.service.builds(request.context);
  co_await builds.remove_template(request.ids.at(0), request.query("tenant"));
  co_await request.reply_no_content();
}

Task<> post_build(Request& request) {
  const agent::BuildsHandle builds = co_await request.service.builds(request.context);
  const base::Value body = co_await request.json();
  body.allow_only({"from", "name", "cpu", "memory_mb", "ttl_seconds", "egress", "secrets"});
  agent::NewBuild build = read_build(body);
  const std::string from = body["from"].string();
  const agent::SandboxHandle sandbox = co_await builds.start(std::move(build), from);
  co_await request.reply(describe(sandbox.info()), 201);
}

Task<> post_build_from_image(Request& request) {
  const agent::BuildsHandle builds = co_await request.service.builds(request.context);
  FrameSource frames(request.exchange);
  const std::string json = co_await frames.expect(FrameType::kRequest);
  if (json.size() > kMaxDescriptionBytes) {
    base::fail(base::ErrorKind::kTooLarge, "the request's JSON is over {} KiB",
               kMaxDescriptionBytes / base::kKiB);
  }
  const auto body = co_await request.parse(json);
  body.allow_only({"disk_mb", "env", "user", "workdir", "sources", "name", "cpu", "memory_mb",
                   "ttl_seconds", "egress", "secrets"});
  agent::NewBuild build = read_build(body);
  builds.check(build);
  const protocol::guest::Profile profile = read_profile(body);
  const auto sources = body.find("sources").transform(&base::Value::strings);
  const std::vector<std::string> digests = sources.value_or(std::vector<std::string>());

  request.hold(protocol::kMaxFramePayload);
  agent::Upload upload = builds.upload(body["disk_mb"].integer(1U, kMaxDiskMib) * base::kMiB);
  co_await receive_image(frames, upload);
  agent::Origin origin = co_await upload.finish(profile, digests);
  const agent::SandboxHandle sandbox = co_await builds.start(std::move(build), std::move(origin));
  co_await request.reply(describe(sandbox.info()), 201);
}

}  // namespace mayfly::api::http
