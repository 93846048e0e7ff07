#include "bench/own_agent.h"

#include <poll.h>

#include <nlohmann/json.hpp>

#include "agent/store/state_folder.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/waiting.h"

namespace mayfly::bench {
namespace {

constexpr const char* kAgentFolder = "agent";
constexpr const char* kAgentLog = "agent.log";

/// The peer is held to no limit either.
constexpr const char* kAgentConfig = R"(
accel = "kvm"
egress-sent-mib = 1048576
listen = "127.0.0.1:0"
memory-mib = 16777216
tenant-sandboxes = 10000
tenant-requests-per-second = 1000000
timeout-seconds = 600
)";

base::Process start_agent(const std::string& key) {
  base::replace_file("agent.toml", kAgentConfig);
  const base::Fd log = base::open_file(kAgentLog, O_WRONLY | O_CREAT | O_TRUNC);
  ::setenv("MAYFLY_API_KEY", key.c_str(), 1);
  return base::Process(
      {.argv = {agent::install_folder() / "bin/mayfly", "serve", "--config", "agent.toml",
                "--state-dir", std::filesystem::absolute(kAgentFolder)},
       .descriptors = {-1, log.get(), log.get()}});
}

std::string await_url(const base::Process& agent) {
  for (pollfd ended{agent.ended().get(), POLLIN}; ::poll(&ended, 1, 0) == 0;) {
    if (const auto running = agent::find_agent(kAgentFolder); running && running->url) {
      return *running->url;
    }
    pause_until(Clock::now() + std::chrono::milliseconds(100));
  }
  base::fail(base::ErrorKind::kSystem, "the agent did not start: {}",
             base::last_lines(base::read_file(kAgentLog, base::kMiB), 3));
}

}  // namespace

OwnAgent::OwnAgent()
    : key_(base::random_hex(32)),
      process_(start_agent(key_)),
      url_(await_url(process_)),
      client_(connect()) {}

OwnAgent::~OwnAgent() {
  try {
    delete_sandboxes();
    process_.signal(SIGTERM);
    process_.wait();
  } catch (const std::exception& error) {
    api::cli::show_message(error.what());
  }
}

api::cli::Client OwnAgent::connect() const {
  std::string why_not;
  auto client = api::cli::Client::connect(url_, key_, {}, why_not);
  if (!client) {
    base::fail(base::ErrorKind::kSystem, "cannot reach the agent: {}", why_not);
  }
  return *std::move(client);
}

base::Value OwnAgent::post(const std::string& path, const base::Json& body) {
  pause_until({});
  return client_.ask("POST", path, base::to_json_text(body));
}

std::string OwnAgent::create(const std::string& template_name) {
  return create(template_name, base::Json::object());
}

std::string OwnAgent::create(const std::string& template_name, base::Json fields) {
  fields.update({{"template", template_name}, {"persistent", true}});
  const auto reply = post("/v1/sandboxes", fields);
  return sandboxes_.emplace_back("/v1/sandboxes/" + reply["id"].string());
}

void OwnAgent::delete_sandboxes() {
  for (; !sandboxes_.empty(); sandboxes_.pop_back()) {
    client_.request("DELETE", sandboxes_.back());
  }
}

void OwnAgent::settle() {
  constexpr int kMostTries = 20;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const bool has_work = client_.ask("GET", "/v1/usage")["making_networks"].boolean();
    await_quiet();
    if (!has_work) {
      break;
    }
  }
}

void expect_output(const base::Value& reply, std::string_view output) {
  if (reply["stdout"].string() != output) {
    base::fail(base::ErrorKind::kGuestFailed, "the agent gave a wrong result: {}",
               base::printable(base::to_json_text(reply.json()), base::kKiB));
  }
}

}  // namespace mayfly::bench
