#include "agent/hosting/setup.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>

#include <nlohmann/json.hpp>

#include "agent/guest/buffered_input.h"
#include "agent/hosting/hosting.h"
#include "agent/hosting/process_streams.h"
#include "agent/hosting/rehearsal.h"
#include "agent/net/digest.h"
#include "base/text.h"
#include "protocol/parking.h"

namespace mayfly::agent::hosting {
namespace {

/// Of one tenant. Every change to a server's command or variables makes another.
constexpr std::size_t kMaxSnapshots = 64;
constexpr std::size_t kMaxUnforkable = 4096;

/// Snapshots are found again by this. `kind` is "setup" or "server". Lists of snapshots show what
/// comes before the digest.
std::string snapshot_purpose(const Spec& spec, std::string_view kind, std::string_view digest) {
  return fmt::format("mcp-{} {} [{}]", kind, base::printable(label_of(spec)), digest);
}

/// Also removes the oldest for any purpose, if there are many.
Task<> drop_snapshots_for(SessionContext& context, std::string purpose,
                          std::string except_id = {}) {
  const SnapshotsHandle snapshots = context.local().snapshots();
  const auto all = snapshots.list();
  std::vector<std::string> ids;
  for (std::size_t kept = 0; const Snapshot* snapshot : all | std::views::reverse) {
    // Nothing looks for one that names no server.
    const bool is_nameless =
        snapshot->purpose.starts_with("mcp-") && !snapshot->purpose.contains('[');
    if (is_nameless ||
        (snapshot->purpose.starts_with(purpose + " ") && snapshot->id != except_id) ||
        (!snapshot->purpose.empty() && ++kept > kMaxSnapshots)) {
      ids.push_back(snapshot->id);
    }
  }
  for (const std::string& id : ids) {
    co_await snapshots.remove(id);
  }
}

Task<std::shared_ptr<std::string>> make_and_save(SessionContextRef context, std::string purpose,
                                                 std::string version, MakeSandbox make) {
  const SandboxLease made = co_await make();
  const Snapshot snapshot = co_await made->snapshot(purpose + " " + version);
  co_await drop_snapshots_for(*context, purpose, snapshot.id);
  co_return std::make_shared<std::string>(snapshot.id);
}

/// The id of the owner's snapshot for that purpose and version. If there is none, it is taken of
/// what `make` gives, and replaces the other versions.
Task<std::string> snapshot_for(SessionContextRef context, std::string purpose, std::string version,
                               MakeSandbox make) {
  const std::string whole = purpose + " " + version;
  for (const Snapshot* snapshot : context->local().snapshots().list()) {
    if (snapshot->purpose == whole) {
      co_return snapshot->id;
    }
  }
  Hosting& hosting = context->hosting();
  auto& pending = hosting.pending_snapshots[context->owner().tenant + " " + whole];
  if (!pending.is_running()) {
    pending.reset();
  }
  SharedTask<std::string>::Make saved =
      std::bind_front(make_and_save, context, purpose, version, std::move(make));
  const auto id = co_await pending.get(hosting.background, std::move(saved));
  co_return *id;
}

/// Each is a script of its own, so that any one's failure is the set-up's.
std::vector<std::string> setup_steps(const Spec& spec) {
  const bool shares_root_home = std::ranges::any_of(
      spec.shares, [](const Share& share) { return share.path.starts_with("/root"); });
  std::vector<std::string> steps = {spec.setup, plan_launch(spec.command).setup,
                                    shares_root_home ? "chmod go+rx /root" : ""};
  std::erase(steps, "");
  return steps;
}

/// Runs a step of the set-up, or parks the server. Both streams are shown to the user, since
/// nothing on stdout can be a message yet. Returns the formats of the guest's Result, if it sent
/// one. Throws kGuestFailed unless the step succeeds.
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

/// The policy is always stated, since the agent's default is not meant for other people's servers.
NewSandbox wanted_for_running(const Spec& spec, std::optional<std::string> from_snapshot) {
  NewSandbox wanted{.from_snapshot = std::move(from_snapshot), .network = spec.network};
  wanted.network.policy = spec.network.policy.value_or(gateway::Policy());
  return wanted;
}

std::string setup_purpose(const Spec& spec) {
  const auto own = base::Json::array({spec.template_name, setup_steps(spec), spec.files_digest});
  return snapshot_purpose(spec, "setup",
                          short_digest(spec.name.empty() ? own : base::Json(spec.name)));
}

std::string server_purpose(const Spec& spec) {
  return snapshot_purpose(spec, "server",
                          spec.name.empty() ? fingerprint_of(spec) : short_digest(spec.name));
}

/// What a start that was meant for forking leaves, if the server turns out to be unfit for that.
struct Unforkable {
  std::string key;
  SandboxLease started;
};

/// With `unforkable`, it throws if forks of the server would share random numbers.
Task<SandboxLease> start_afresh(SessionContextRef context, std::optional<std::string> setup,
                                std::shared_ptr<Unforkable> unforkable) {
  const Spec& spec = context->spec();
  SandboxLease sandbox = co_await context->create(wanted_for_starting(*context, std::move(setup)));
  co_await context->sync_in(*sandbox);
  protocol::guest::Exec exec{.command = plan_launch(spec.command).start,
                             .timeout = kTimeoutsToStart * spec.timeout,
                             .parking = protocol::guest::Parking::kPark};
  Strings verdict = co_await run_step(*context, *sandbox, std::move(exec));
  if (!unforkable || verdict.contains(protocol::guest::kForkable)) {
    co_return sandbox;
  }
  verdict.emplace(protocol::guest::kNotForkable, "its template was built by an earlier release");
  context->client()->show_notice(
      fmt::format("the server is started anew for each use, so that none repeats another's random "
                  "numbers: {}",
                  base::printable(verdict.at(protocol::guest::kNotForkable))));
  std::set<std::string>& known = context->hosting().unforkable;
  if (known.size() == kMaxUnforkable) {
    known.erase(known.begin());
  }
  known.insert(unforkable->key);
  unforkable->started = std::move(sandbox);
  base::fail(base::ErrorKind::kConflict, "the server cannot be forked");
}

Task<SandboxLease> fork_of_server(SessionContextRef context, std::string version,
                                  MakeSandbox start) {
  if (!context->spec().shares.empty()) {
    co_return co_await context->fork_original(std::move(start));
  }
  std::string started = co_await snapshot_for(context, server_purpose(context->spec()),
                                              std::move(version), std::move(start));
  context->local().snapshots().rehearse_once(started, rehearsal_of(context->spec()));
  co_return co_await context->create(wanted_for_running(context->spec(), std::move(started)));
}

}  // namespace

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

NewSandbox wanted_for_starting(SessionContext& context, std::optional<std::string> setup) {
  const Spec& spec = context.spec();
  NewSandbox wanted = wanted_for_running(spec, std::move(setup));
  wanted.env = spec.env;
  const TenantTemplate* own = context.own_template();
  wanted.writable = writable_folders(spec, own != nullptr ? &own->spec.profile : nullptr);
  return wanted;
}

Task<SandboxLease> parked_server(SessionContextRef context) {
  const Spec& spec = context->spec();
  if (spec.is_lasting) {
    SandboxLease sandbox = co_await context->hosting().lasting.join(context);
    co_await context->sync_in(*sandbox);
    co_return sandbox;
  }
  const std::optional<std::string> setup = co_await setup_snapshot(context);
  const std::string version =
      short_digest(fingerprint_of(spec) + setup.value_or(setup_version(*context)));
  const auto unforkable = std::make_shared<Unforkable>();
  unforkable->key = context->owner().tenant + " " + version;
  // A server may hold a shared file open from its start, so such a one is not kept for later.
  const bool wants_fork =
      spec.snapshot && (spec.shares.empty() || spec.isolation == Isolation::kCall);
  if (wants_fork && !context->hosting().unforkable.contains(unforkable->key)) {
    MakeSandbox start = std::bind_front(start_afresh, context, setup, unforkable);
    try {
      co_return co_await fork_of_server(context, version, std::move(start));
    } catch (const base::Error&) {
      if (!context->hosting().unforkable.contains(unforkable->key)) {
        throw;
      }
    }
  }
  if (unforkable->started) {
    co_return std::move(unforkable->started);
  }
  co_return co_await start_afresh(context, setup, nullptr);
}

Task<> discard_setup(SessionContextRef context) {
  co_await drop_snapshots_for(*context, setup_purpose(context->spec()));
  co_await drop_snapshots_for(*context, server_purpose(context->spec()));
}

}  // namespace mayfly::agent::hosting
