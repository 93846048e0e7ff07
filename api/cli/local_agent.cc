#include "api/cli/local_agent.h"

#include <unistd.h>

#include <array>
#include <thread>

#include "agent/store/keys.h"
#include "agent/store/state_folder.h"
#include "api/cli/commands.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "protocol/frame.h"

namespace mayfly::api::cli {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using Clock = std::chrono::steady_clock;

constexpr auto kStartLimit = 20min;
constexpr auto kStopLimit = 10min;
constexpr auto kQuietStop = 2s;
constexpr auto kPollInterval = 20ms;
constexpr std::uint64_t kMaxLogBytes = base::kMiB;

base::Fd open_log(const agent::Path& file) {
  base::Fd log = base::open_file(file, O_WRONLY | O_CREAT | O_APPEND);
  if (base::file_size(log, file.string()) > kMaxLogBytes) {
    rename(file, file.string() + ".old");
    return open_log(file);
  }
  return log;
}

/// Shows the agent's reports until it is ready, or until another agent has taken the state folder.
void follow_start(const base::Fd& reports, const agent::Path& log_file) {
  protocol::FrameReader frames;
  std::array<char, base::kPageSize> buffer;
  for (std::string_view bytes;
       !(bytes = base::read_some(reports.get(), buffer, "a pipe")).empty();) {
    frames.feed(bytes);
    while (const auto frame = frames.next()) {
      switch (static_cast<Report>(frame->type)) {
        case Report::kStatus:
          show_status(frame->payload);
          break;
        case Report::kMessage:
          show_message(frame->payload);
          break;
        case Report::kFailure:
          base::fail(ErrorKind::kSystem, "cannot start the agent: {}", frame->payload);
        case Report::kFolderTaken:
        case Report::kReady:
          clear_status();
          return;
      }
    }
  }
  base::fail(ErrorKind::kSystem, "the agent ended while it was starting. See {}",
             log_file.string());
}

void start_in_background(const agent::Path& state_folder) {
  agent::make_private_folder(state_folder);
  const agent::Path log_file = state_folder / "agent.log";
  const base::Fd log = open_log(log_file);
  base::Pipe reports = base::make_pipe();
  base::Process process({.argv = {agent::install_folder() / "bin/mayfly", "serve", kBackgroundFlag,
                                  "--state-dir", state_folder},
                         .descriptors = {-1, log.get(), log.get(), reports.writer.get()},
                         .death_signal = 0});
  process.detach();
  reports.writer = {};
  follow_start(reports.reader, log_file);
}

std::string local_key(const agent::Path& state_folder) {
  auto key = agent::key_from_environment();
  if (!key && !(key = agent::saved_key(state_folder))) {
    base::fail(ErrorKind::kUnauthorized,
               "the agent in {} took its key from MAYFLY_API_KEY. Set that here too",
               state_folder.string());
  }
  return *key;
}

Trust trust_from_environment() {
  const auto file = agent::environment("MAYFLY_CA_FILE");
  return file ? Trust{.ca_file = agent::expand_home(*file)} : Trust();
}

/// The address that it announces is seldom among the names in its certificate.
Trust trust_of_local_agent(const agent::Config& config) {
  return config.tls_certificate.empty() ? trust_from_environment()
                                        : Trust{.certificate = config.tls_certificate};
}

Client connect_to_local_agent() {
  const agent::Config config = agent::local_config();
  const agent::Path& state_folder = config.state_dir;
  const Trust trust = trust_of_local_agent(config);
  std::string why_not = "it never became ready";
  for (const auto give_up = Clock::now() + kStartLimit; Clock::now() < give_up;) {
    const auto running = agent::find_agent(state_folder);
    if (!running) {
      start_in_background(state_folder);
      continue;
    }
    if (running->url) {
      if (auto client = Client::connect(*running->url, local_key(state_folder), trust, why_not)) {
        return *std::move(client);
      }
      // An agent that has closed its port in order to stop withdraws its address soon after.
      std::this_thread::sleep_for(1s);
      if (const auto still = agent::find_agent(state_folder); still && still->url == running->url) {
        break;
      }
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  base::fail(ErrorKind::kSystem, "cannot reach the agent in {}: {}", state_folder.string(),
             why_not);
}

bool ends_within(Clock::duration limit, const agent::Path& state_folder, pid_t pid) {
  for (const auto give_up = Clock::now() + limit; Clock::now() < give_up;) {
    if (const auto now = agent::find_agent(state_folder); !now || now->pid != pid) {
      return true;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  return false;
}

}  // namespace

Client connect_to_agent() {
  const auto url = agent::environment("MAYFLY_API");
  if (!url) {
    return connect_to_local_agent();
  }
  // The local agent's key is never sent to an address that came from elsewhere.
  const auto key = agent::key_from_environment();
  if (!key) {
    base::fail(ErrorKind::kUnauthorized, "MAYFLY_API is set, so MAYFLY_API_KEY must be too");
  }
  std::string why_not;
  auto client = Client::connect(*url, *key, trust_from_environment(), why_not);
  if (!client) {
    base::fail(ErrorKind::kSystem, "cannot reach the agent at {}: {}. Check MAYFLY_API", *url,
               why_not);
  }
  return *std::move(client);
}

std::optional<Client> connect_if_running() {
  if (agent::environment("MAYFLY_API")) {
    return connect_to_agent();
  }
  const agent::Config config = agent::local_config();
  const auto running = agent::find_agent(config.state_dir);
  if (!running || !running->url) {
    return std::nullopt;
  }
  std::string why_not;
  return Client::connect(*running->url, local_key(config.state_dir), trust_of_local_agent(config),
                         why_not);
}

void add_stop(Command& mayfly) {
  Command& command =
      mayfly.command("stop", "Stop the agent on this machine, which pauses its sandboxes");
  auto& state_dir = command.add<OptionalText>("--state-dir DIR", "The agent's state folder");
  command.examples({"mayfly stop"}, "To end one sandbox, use mayfly kill.");
  command.action([&](Format) {
    const agent::Settings settings =
        state_dir ? agent::Settings{{"state-dir", *state_dir}} : agent::local_settings();
    const agent::Path state_folder = agent::make_config(settings).state_dir;
    const auto running = agent::find_agent(state_folder);
    if (!running) {
      show_message("no agent is running");
      return;
    }
    if (running->pid <= 0) {
      base::fail(ErrorKind::kConflict, "the agent in {} runs in another container. Stop it there",
                 state_folder.string());
    }
    // A second signal would end it at once, and lose the sandboxes that it has yet to pause.
    if (!running->is_stopping && ::kill(running->pid, SIGTERM) < 0 && errno != ESRCH) {
      base::fail_errno("cannot stop the agent, process {}", running->pid);
    }
    if (!ends_within(kQuietStop, state_folder, running->pid)) {
      show_status("waiting for the agent to pause its sandboxes and stop");
      if (!ends_within(kStopLimit, state_folder, running->pid)) {
        base::fail(ErrorKind::kSystem, "the agent, process {}, has not stopped after {} minutes",
                   running->pid, kStopLimit.count());
      }
      clear_status();
    }
  });
}

}  // namespace mayfly::api::cli
