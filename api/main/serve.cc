#include "api/main/serve.h"

#include <unistd.h>

#include <fmt/format.h>

#include "agent/async/io_threads.h"
#include "agent/async/log.h"
#include "agent/async/stop_signals.h"
#include "agent/config/fleet_config.h"
#include "agent/config/host.h"
#include "agent/config/settings.h"
#include "agent/daemon/agent.h"
#include "agent/emulated/machine.h"
#include "agent/emulated/supervisor.h"
#include "agent/gateway/host_dialer.h"
#include "agent/net/listener.h"
#include "agent/runtime/process_spawner.h"
#include "agent/store/keys.h"
#include "agent/store/state_folder.h"
#include "agent/templates/pruning.h"
#include "api/cli/local_agent.h"
#include "api/cli/mcp/options.h"
#include "api/doors/front_doors.h"
#include "api/wire/errors.h"
#include "protocol/frame.h"

namespace mayfly::api::cli {
namespace {

using agent::Task;

constexpr const char* kBackgroundIdleSeconds = "600";

struct ServeOptions {
  Command& command;
  OptionalText& config_file = command.add<OptionalText>(
      "--config FILE", "TOML file with the flags below as keys (~/.config/mayfly/config.toml)");
  /// Started by another command: takes a free port, ends when idle, and reports its start.
  bool& background = command.add<bool>(kBackgroundFlag, "");
  /// The settings' flags, by key.
  std::map<std::string, const OptionalText*> values;
  std::map<std::string, const Words*> lists;
};

/// Logs, and tells the command that started us too, if one did and is still listening.
class Reporter {
 public:
  explicit Reporter(bool background) : starter_(background ? kReportDescriptor : -1) {}

  void report(Report type, std::string_view text) {
    if (type == Report::kMessage) {
      agent::log_warning(text);
    } else if (type == Report::kStatus || type == Report::kReady) {
      agent::log_info(text);
    }
    std::string frame;
    protocol::append_frame(frame, {std::to_underlying(type), text});
    if (starter_ &&
        (::write(starter_.get(), frame.data(), frame.size()) < 0 || type == Report::kReady)) {
      starter_ = {};
    }
  }

  Task<> status(std::string line) {
    report(Report::kStatus, line);
    co_return;
  }

 private:
  base::Fd starter_;
};

std::optional<agent::TlsServer> tls_for(const agent::Config& config) {
  if (config.tls_certificate.empty()) {
    return std::nullopt;
  }
  return agent::TlsServer(config.tls_certificate, config.tls_key);
}

class Server {
 public:
  Server(agent::Settings settings, Reporter& reporter)
      : settings_(std::move(settings)),
        config_(agent::make_config(settings_)),
        reporter_(reporter),
        state_(config_.state_dir),
        listener_(config_.listen, tls_for(config_)),
        key_(agent::admin_key(state_.path())) {
    agent::add_fleet_defaults(settings_, listener_.url());
    agent::read_fleet_config(settings_);
  }

  Task<> run() {
    if (listener_.is_exposed()) {
      reporter_.report(Report::kMessage,
                       fmt::format("{} is open to other machines, and keys and code cross it in "
                                   "the clear. Set tls-certificate and tls-key",
                                   config_.listen));
    }
    const bool direct = agent::choose_accel(config_.accel) == agent::Accel::kKvm;
    return agent::first_of(
        agent::first_of(watch_stop_signals(), agent::keep_cache_within(config_.cache_bytes)),
        direct ? run_directly() : run_emulated());
  }

 private:
  Task<> run_directly() {
    config_.accel = agent::Accel::kKvm;
    agent::ProcessSpawner spawner({.jailed = !config_.dangerously_skip_jail});
    const agent::IoThreads io_threads;
    agent::Agent agent(config_, key_, spawner, agent::build, agent::FileJobs(),
                       agent::host_dialer(config_.gateway.host_rules, config_.dns),
                       agent::read_fleet_config(settings_));
    const agent::Listen listening = std::bind_front(&Server::listen, this);
    co_await serve_front_doors(agent, listening);
  }

  Task<> run_emulated() {
    const auto obstacle = agent::kvm_obstacle();
    reporter_.report(Report::kMessage,
                     obstacle ? fmt::format("{} ({})", agent::kEmulatedWarning, *obstacle)
                              : agent::kEmulatedWarning);
    return agent::emulated::supervise(settings_, key_,
                                      std::bind_front(&Reporter::status, &reporter_),
                                      std::bind_front(&Server::listen, this));
  }

  Task<> listen(agent::Service service) {
    listening_ = true;
    state_.announce(listener_.url());
    reporter_.report(Report::kReady, "listening on " + listener_.url());
    co_await agent::first_of(listener_.serve(std::move(service), config_.idle_timeout),
                             stop_.passed());
    state_.withdraw();
    agent::log_info("stopping");
  }

  /// The first signal asks for an orderly stop. A second one, or any during the start, returns,
  /// which cancels everything.
  Task<> watch_stop_signals() {
    agent::StopSignals signals;
    co_await signals.until_asked();
    if (listening_) {
      stop_.set({});
      co_await signals.until_insisted();
    }
  }

  agent::Settings settings_;
  agent::Config config_;
  Reporter& reporter_;
  agent::StateFolder state_;
  agent::Listener listener_;
  std::string key_;
  bool listening_ = false;
  agent::Deadline stop_;
};

agent::Settings settings_for(const ServeOptions& options) {
  agent::Settings settings =
      options.config_file ? agent::read_config_file(*options.config_file) : agent::local_settings();
  if (options.background) {
    settings.try_emplace("listen", "127.0.0.1:0");
    settings.try_emplace("idle-timeout-seconds", kBackgroundIdleSeconds);
  }
  for (const auto& [key, value] : options.values) {
    if (*value) {
      settings[key] = **value;
    }
  }
  for (const auto& [key, items] : options.lists) {
    if (!items->empty()) {
      settings[key] = fmt::to_string(fmt::join(*items, "\n"));
    }
  }
  if (settings.contains("servers")) {
    settings["servers"] =
        specs_of_servers(settings["servers"], agent::make_config(settings).limits);
  }
  return settings;
}

void serve(const ServeOptions& options, Format) {
  agent::raise_descriptor_limit();
  Reporter reporter(options.background);
  try {
    // In the background we would keep a folder busy long after its user had left it.
    if (options.background) {
      std::filesystem::current_path("/");
    }
    Server server(settings_for(options), reporter);
    agent::run_loop(server.run());
  } catch (const std::exception& error) {
    const bool taken = as_error(error).kind() == base::ErrorKind::kConflict;
    reporter.report(taken ? Report::kFolderTaken : Report::kFailure, error.what());
    throw;
  }
}

}  // namespace

void add_serve(Command& mayfly) {
  Command& command = mayfly.command("serve", "Run the agent in the foreground");
  command.examples({"mayfly serve --listen 0.0.0.0:7070 --tls-certificate a.pem --tls-key a.key",
                    "mayfly serve --allow '*.example.org' --add-host db.test=127.0.0.1"},
                   "The key is MAYFLY_API_KEY, or else admin.key in the state folder.");
  ServeOptions options{command};
  for (const agent::Setting& setting : agent::all_settings()) {
    const std::string spec = fmt::format("--{} VALUE", setting.key);
    if (setting.parser.is_list) {
      options.lists[setting.key] = &command.add<Words>(spec, setting.help_text());
    } else {
      options.values[setting.key] = &command.add<OptionalText>(spec, setting.help_text());
    }
  }
  command.action(std::bind_front(serve, options));
  mayfly.command(agent::emulated::kFirstProcessCommand, "").action([](Format) {
    agent::raise_descriptor_limit();
    agent::emulated::serve_inside(serve_front_doors);
  });
}

}  // namespace mayfly::api::cli
