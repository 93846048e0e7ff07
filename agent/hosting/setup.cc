#include "agent/hosting/setup.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include <nlohmann/json.hpp>

#include "agent/guest/buffered_input.h"
#include "agent/hosting/launch.h"
#include "agent/hosting/server_snapshots.h"
#include "agent/hosting/stderr_tail.h"
#include "agent/hosting/stdin_pipe.h"
#include "agent/net/digest.h"

namespace mayfly::agent::hosting {
namespace {

/// Each is a script of its own, so that any one's failure is the set-up's.
std::vector<std::string> setup_steps(const Spec& spec) {
  const bool shares_root_home = std::ranges::any_of(
      spec.shares, [](const Share& share) { return share.path.starts_with("/root"); });
  std::vector<std::string> steps = {spec.setup, plan_launch(spec.command).setup,
                                    shares_root_home ? "chmod go+rx /root" : ""};
  std::erase(steps, "");
  return steps;
}

Task<SandboxLease> set_up(SessionContextRef context) {
  const Spec& spec = context->spec();
  const std::vector<std::string> steps = setup_steps(spec);
  NewSandbox wanted;
  const bool needs_network = !spec.setup.empty() || !plan_launch(spec.command).setup.empty();
  wanted.network.policy = needs_network ? spec.setup_policy : gateway::Policy();
  if (spec.name.empty() && wanted.network.policy->allows_anything()) {
    wanted.network.check(context->client()->caller);
  }
  SandboxLease sandbox = co_await context->create(std::move(wanted));
  context->client()->show_notice(
      fmt::format("setting the server up, once, in the sandbox {}", sandbox->id()));
  if (!spec.files_digest.empty()) {
    co_await context->client()->run_file_job(kPutFiles, sandbox->id());
  }
  for (const std::string& step : steps) {
    protocol::guest::Exec exec{.command = step, .timeout = context->config().limits.max_timeout};
    co_await run_step(*context, *sandbox, std::move(exec));
  }
  // Whoever starts from its snapshot would inherit the policy.
  co_await sandbox->set_policy(gateway::Policy());
  co_return sandbox;
}

/// /app for /app/dist/index.js. Empty if the file is the system's, or in a shared folder.
std::string folder_of_server(const std::string& file, const std::vector<Share>& shares) {
  const std::set<std::string_view> of_the_system = {"/bin",   "/dev",  "/etc",  "/home", "/lib",
                                                    "/lib64", "/proc", "/root", "/run",  "/sbin",
                                                    "/sys",   "/usr",  "/var"};
  const std::string path = std::filesystem::path(file).lexically_normal();
  const std::size_t end = path.find('/', 1);
  const bool is_shared = std::ranges::any_of(
      shares, [&](const Share& share) { return path.starts_with(share.path + "/"); });
  if (!path.starts_with('/') || end == std::string::npos || is_shared ||
      of_the_system.contains(path.substr(0, end))) {
    return "";
  }
  return path.substr(0, end);
}

}  // namespace

std::string short_digest(const base::Json& json) {
  return sha256(base::to_json_text(json)).substr(0, 32);
}

Task<Strings> run_step(SessionContext& context, const SandboxHandle& sandbox,
                       protocol::guest::Exec exec) {
  const bool is_start = exec.parking == protocol::guest::Parking::kPark;
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(exec.timeout).count();
  StderrTail tail;
  Outcome outcome;
  Strings result;
  const auto take = [&](const Event& event) {
    const auto* out = std::get_if<protocol::guest::Stdout>(&event);
    const auto* err = std::get_if<protocol::guest::Stderr>(&event);
    if (out != nullptr || err != nullptr) {
      tail.append(out != nullptr ? out->bytes : err->bytes);
      context.client()->show_stderr(out != nullptr ? out->bytes : err->bytes);
    } else if (const auto* said = std::get_if<protocol::guest::Result>(&event)) {
      result = said->formats;
    } else if (const auto* last = std::get_if<Outcome>(&event)) {
      outcome = *last;
    }
  };
  const Output output = at_once(take);
  StdinPipe open;
  BufferedInput closed;
  Input& input = is_start ? static_cast<Input&>(open) : closed;
  co_await sandbox.exec(std::move(exec), input, output);
  for (const gateway::Denial& denial : outcome.denied) {
    context.client()->show_denial(denial, is_start ? "--allow" : "--setup-allow");
  }
  if (outcome.exit_code != 0 || !outcome.error.empty()) {
    const std::string how = outcome.timed_out ? fmt::format("was still at it after {} s", seconds)
                                              : fmt::format("exited with {}", outcome.exit_code);
    const std::string what = is_start ? "did not get as far as reading its stdin: it " + how
                                      : "could not be set up: a step " + how;
    base::fail(base::ErrorKind::kGuestFailed, "{}", tail.explain(what, outcome.denied));
  }
  co_return result;
}

std::string setup_version(SessionContext& context) {
  const Spec& spec = context.spec();
  // A template that has been built again outdates what was made from it.
  const TenantTemplate* own = context.own_template();
  return short_digest(
      base::Json::array({spec.template_name, own != nullptr ? own->stack.digest : "",
                         setup_steps(spec), to_json(spec.setup_policy), spec.files_digest}));
}

Task<std::optional<std::string>> setup_snapshot(SessionContextRef context) {
  const Spec& spec = context->spec();
  if (setup_steps(spec).empty() && spec.files_digest.empty()) {
    co_return std::nullopt;
  }
  MakeSandbox make = std::bind_front(set_up, context);
  co_return co_await snapshot_for(context, setup_purpose(spec), setup_version(*context),
                                  std::move(make));
}

std::string setup_purpose(const Spec& spec) {
  const auto own = base::Json::array({spec.template_name, setup_steps(spec), spec.files_digest});
  return snapshot_purpose(spec, "setup",
                          short_digest(spec.name.empty() ? own : base::Json(spec.name)));
}

std::vector<std::string> writable_folders(const Spec& spec, const protocol::guest::Profile* image) {
  const Launch launch = plan_launch(spec.command);
  std::set<std::string> folders = {"/dev/shm", "/home/user", "/tmp", "/var/tmp", "/workspace"};
  folders.insert(spec.writable.begin(), spec.writable.end());
  folders.insert(launch.setup.empty() ? folder_of_server(launch.file, spec.shares)
                                      : kPackageFolder);
  // npm and pip install there. It holds thousands of files, each of which has to change owner.
  if (launch.setup.empty() && (!spec.setup.empty() || image != nullptr)) {
    folders.insert({"/opt", "/usr/local/lib"});
  }
  if (image != nullptr) {
    const auto folder = std::filesystem::path("/") / image->folder / "";
    folders.insert(folder.lexically_normal().parent_path());
    // Only the image knows where its user lives.
    folders.insert(image->user.empty() ? "" : "/home");
  }
  for (const Share& share : spec.shares) {
    folders.insert(share.is_writable ? share.path : "");
  }
  folders.erase("");
  folders.erase("/");
  return {folders.begin(), folders.end()};
}

// The policy is always stated, since the agent's default is not meant for other people's servers.
NewSandbox wanted_for_running(const Spec& spec, std::optional<std::string> from_snapshot) {
  NewSandbox wanted{.from_snapshot = std::move(from_snapshot), .network = spec.network};
  wanted.network.policy = spec.network.policy.value_or(gateway::Policy());
  return wanted;
}

NewSandbox wanted_for_starting(SessionContext& context, std::optional<std::string> setup) {
  const Spec& spec = context.spec();
  NewSandbox wanted = wanted_for_running(spec, std::move(setup));
  wanted.env = spec.env;
  const TenantTemplate* own = context.own_template();
  wanted.writable = writable_folders(spec, own != nullptr ? &own->spec.profile : nullptr);
  return wanted;
}

}  // namespace mayfly::agent::hosting
