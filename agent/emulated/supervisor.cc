#include "agent/emulated/supervisor.h"

#include <unistd.h>

#include <array>
#include <bit>

#include <nlohmann/json.hpp>
#include <openssl/x509.h>

#include "agent/config/host.h"
#include "agent/emulated/disk_space.h"
#include "agent/emulated/host_calls.h"
#include "agent/emulated/machine.h"
#include "agent/emulated/tunnel.h"
#include "agent/gateway/host_dialer.h"
#include "agent/runtime/process_spawner.h"
#include "agent/templates/emulated_hosts.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

namespace mayfly::agent::emulated {
namespace {

using namespace std::chrono_literals;

constexpr auto kBootLimit = 180s;
/// The agent pauses its sandboxes before it stops.
constexpr auto kShutdownLimit = 10min;

/// For the emulated host's kernel, the agent, and the snapshots in its page cache.
constexpr std::uint64_t kOwnMemory = base::kGiB;

/// With one slow CPU, more VMs than this would only wait for each other.
constexpr std::uint64_t kMaxDefaultMemory = 8 * base::kGiB;

constexpr const char* kTrustedCopy = "trusted.pem";
constexpr std::size_t kMaxTrustedBytes = 16 * base::kMiB;

/// The CA certificates that the gateway would trust on the real machine. Empty if it has none.
Path trusted_file(const Config& config) {
  if (!config.egress_ca_file.empty()) {
    return config.egress_ca_file;
  }
  const Path file =
      environment(X509_get_default_cert_file_env()).value_or(X509_get_default_cert_file());
  return exists(file) ? file : Path();
}

/// Changes `settings` to those of the agent inside.
Machine describe_machine(Settings& settings, Path host, const Path& root) {
  const Config config = make_config(settings);
  const std::uint64_t memory =
      config.memory_bytes.value_or(std::min(kMaxDefaultMemory, host_memory_bytes() / 2));
  settings["memory-mib"] = std::to_string(memory / base::kMiB);
  settings["state-dir"] = kDiskFolder;
  settings["accel"] = "emulated";
  settings.erase("tls-certificate");
  settings.erase("tls-key");

  const Path installed = root / Path(kInstallFolder).relative_path();
  create_directories(installed / "bin");
  create_directories(installed / "share");
  copy(install_folder() / "bin/mayfly-vmm", installed / "bin");
  stage_with_libraries(install_folder() / "bin/mayfly-net", root);
  if (const Path trusted = trusted_file(config); !trusted.empty()) {
    base::replace_file(installed / kTrustedCopy, base::read_file(trusted, kMaxTrustedBytes));
    settings["egress-ca-file"] = Path(kInstallFolder) / kTrustedCopy;
    settings.try_emplace("fleet-ca-file", trusted_file({}));
  }
  copy(share_folder(), installed / "share/mayfly", std::filesystem::copy_options::recursive);
  make_private_folder(snapshots_folder());
  std::vector<Share> shares = {{cache_folder(), cache_folder()},
                               {snapshots_folder(), snapshots_folder(), true}};
  // These stay on the real machine, where templates can be links to the cache, and where the audit
  // log can be read without an agent.
  for (const auto& [name, inside] :
       {std::pair(kKeptFolder, kTemplatesFolder), {"audit", "audit"}}) {
    make_private_folder(config.state_dir / name);
    shares.push_back({config.state_dir / name, Path(kDiskFolder) / inside, true});
  }

  return {.host = std::move(host),
          .root = root,
          .shares = std::move(shares),
          .disk = config.state_dir / "emulated-host.disk",
          .memory_bytes = memory + kOwnMemory};
}

/// The job holds keys and secrets, so it is sent over the link and is never written to a file.
std::string describe_job(Settings settings, const std::string& key) {
  base::Json files = base::Json::object();
  for (const std::string name : {"fleet-ca-file", "etcd-certificate"}) {
    const Path file = settings.contains(name) ? expand_home(base::trim(settings[name])) : Path();
    settings.erase(name);
    if (!file.empty() && settings.contains("etcd")) {
      settings[name] = Path(kInstallFolder) / name;
      files[settings[name]] = base::read_file(file, kMaxTrustedBytes);
    }
  }
  // The cache keeps its path inside, so that the paths in messages are right for the user.
  return base::to_cbor({{"settings", settings},
                        {"files", files},
                        {"key", key},
                        {"cache_home", cache_folder().parent_path().string()}});
}

/// A failed write is ignored, since that machine will also fail to connect.
Task<> send_job(const base::Fd& link, const std::string& job) {
  const std::uint64_t size = job.size();
  const std::string bytes = std::string(base::as_text(base::bytes_of(size))) + job;
  Stream stream(link.duplicate());
  co_await stream.write_within(kBootLimit, bytes);
}

/// Reads only the job's bytes, since the rest of the link belongs to the tunnel.
base::Value receive_job(const base::Fd& link) {
  const auto fill = [&](std::span<char> rest) {
    while (!rest.empty()) {
      const std::size_t count = base::read_some(link.get(), rest, "the link").size();
      if (count == 0) {
        base::fail(base::ErrorKind::kSystem, "the link closed before the job had come");
      }
      rest = rest.subspan(count);
    }
  };
  std::array<char, sizeof(std::uint64_t)> size{};
  fill(size);
  std::string job(std::bit_cast<std::uint64_t>(size), '\0');
  fill(job);
  return base::Value::parse_cbor(job, "the job");
}

/// The inner agent logs to the console, so this is how its log joins ours.
Task<> copy_console(Stream console, std::string& tail) {
  while (true) {
    const std::string_view bytes = co_await console.read();
    if (bytes.empty()) {
      break;
    }
    const std::string text = base::printable(bytes, bytes.size());
    std::fputs(text.c_str(), stderr);
    tail += text;
    tail.erase(0, tail.size() - std::min<std::size_t>(tail.size(), base::kPageSize));
  }
}

Task<> listen_when_ready(Tunnel& tunnel, const DiskReserve& reserve, const Listen& listen,
                         bool& finished) {
  const bool booted = co_await within(kBootLimit, tunnel.connected());
  if (!booted) {
    base::fail(base::ErrorKind::kSystem, "the emulated host did not boot in {} s",
               kBootLimit.count());
  }
  const Service forward = [&](Stream client) {
    return reserve.is_exhausted() ? DiskReserve::reject_client(std::move(client))
                                  : tunnel.forward(std::move(client));
  };
  co_await listen(forward);
  finished = true;
}

Task<> serve_until_gone(Running& running, const Settings& settings, const DiskReserve& reserve,
                        const Listen& listen, bool& finished) {
  {
    const Config config = make_config(settings);
    const bool is_in_fleet = read_fleet_config(settings).has_value();
    const Dialer dialer = host_dialer(config.gateway.host_rules, config.dns);
    Tunnel tunnel(std::move(running.link), Tunnel::Side::kOutside, [&](Stream socket) {
      return serve_host_call(std::move(socket), config.state_dir, dialer, tunnel, is_in_fleet);
    });
    co_await first_of(tunnel.run(), listen_when_ready(tunnel, reserve, listen, finished));
  }
  // The closing of the link tells the agent inside to stop.
  int status = 0;
  const bool has_stopped = co_await within(kShutdownLimit, into(status, exit_status(running.qemu)));
  running.qemu.signal(SIGKILL);
  if (!has_stopped) {
    base::fail(base::ErrorKind::kSystem,
               "the emulated host did not stop within {} minutes. Sandboxes that it could not "
               "pause have only their last save",
               kShutdownLimit.count());
  }
}

Task<> use_machine(Running& running, const std::string& job, const Settings& settings,
                   const Listen& listen, bool& finished) {
  co_await send_job(running.link, job);
  DiskReserve reserve(std::move(running.monitor), make_config(settings).state_dir);
  co_await first_of(serve_until_gone(running, settings, reserve, listen, finished), reserve.run());
}

}  // namespace

Task<> supervise(const Settings& settings, const std::string& key, Progress progress,
                 Listen listen) {
  Path host = co_await build(chosen_emulated_host_recipe(), progress);
  co_await progress("starting the emulated host");

  const Config config = make_config(settings);
  const DraftFolder root(config.state_dir / "emulated-host.root");
  base::Pipe console = base::make_pipe();
  Settings inside = settings;
  const Machine machine = describe_machine(inside, std::move(host), root.path());
  const std::string job = describe_job(std::move(inside), key);
  Running running = start(machine, console.writer.get());
  console.writer = {};

  std::string tail;
  bool finished = false;
  co_await both(use_machine(running, job, settings, listen, finished),
                copy_console(Stream(std::move(console.reader)), tail));
  if (!finished) {
    base::fail(base::ErrorKind::kSystem, "the emulated host stopped. Its last lines:\n{}",
               base::last_lines(tail, 8));
  }
}

void serve_inside(Task<> (*serve)(Agent&, Listen)) {
  run_as_first_process([&](const std::string&, base::Fd link) {
    const base::Value job = receive_job(link);
    for (const auto& [path, content] : job["files"].members()) {
      base::replace_file(path, content.string());
    }
    ::setenv("XDG_CACHE_HOME", job["cache_home"].string().c_str(), 1);
    Settings settings;
    for (const auto& [key, value] : job["settings"].members()) {
      settings[key] = value.string();
    }

    Service api;
    Tunnel tunnel(std::move(link), Tunnel::Side::kInside,
                  [&](Stream client) { return api(std::move(client)); });
    follow_real_machine(Path(kDiskFolder) / "audit");
    const Config config = make_config(settings);
    const FileJobs file_jobs{.copy = std::bind_front(request_keep, std::ref(tunnel)),
                             .checksum = std::bind_front(request_checksum, std::ref(tunnel)),
                             .measure_disk = std::bind_front(request_disk_measurement,
                                                             std::ref(tunnel), config.cache_bytes)};
    std::optional<FleetConfig> fleet = read_fleet_config(settings);
    if (fleet) {
      fleet->read_credentials = std::bind_front(request_credentials, std::ref(tunnel));
    }
    ProcessSpawner spawner({.jailed = !config.dangerously_skip_jail});
    Agent agent(config, job["key"].string(), spawner,
                std::bind_front(request_build, std::ref(tunnel)), file_jobs, dialer_through(tunnel),
                fleet);
    run_loop(serve(agent, [&](Service service) {
      api = std::move(service);
      return first_of(tunnel.run(), pass_activity_on(tunnel));
    }));
  });
}

}  // namespace mayfly::agent::emulated
