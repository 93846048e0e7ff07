// mayfly logs: the guest's console.

#include <unistd.h>

#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/table.h"
#include "api/wire/errors.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::size_t kMaxLineBytes = base::kMiB;

/// The guest's control characters are escaped for a terminal, and written unchanged to a file.
void show(std::string_view text) {
  print(::isatty(STDOUT_FILENO) ? base::printable(text, text.size()) : std::string(text));
}

void show_event(std::string_view data) {
  const auto event = base::Value::parse_json(data, "the agent's event");
  if (event.find("error")) {
    throw error_from_json(data);
  }
  if (const auto line = event.find("line")) {
    show(line->string() + "\n");
  }
}

void follow_events(Client& client) {
  constexpr std::string_view kData = "data:";
  std::string pending;
  for (std::string piece; !(piece = client.receive_piece()).empty();) {
    pending += piece;
    std::string_view rest = pending;
    for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
      if (rest.starts_with(kData)) {
        show_event(rest.substr(kData.size(), end - kData.size()));
      }
    }
    if (rest.size() > kMaxLineBytes) {
      base::fail(base::ErrorKind::kTooLarge, "a line of the log is longer than {} bytes",
                 kMaxLineBytes);
    }
    pending.erase(0, pending.size() - rest.size());
  }
}

}  // namespace

void add_logs(Command& mayfly) {
  Command& command = mayfly.command("logs", "Print a sandbox's console");
  auto& sandbox = command.add<std::string>("ID", kIdHelp);
  auto& follow = command.add<bool>("-f,--follow", "Go on until its VM ends");
  command.examples({"mayfly logs -f 3f9a"});
  command.action([&](Format) {
    Client client = connect_to_agent();
    const std::string path = find_sandbox(client, sandbox) + "/logs";
    if (follow) {
      client.start_request("GET", path + "?follow=1");
      follow_events(client);
    } else {
      show(client.request("GET", path));
    }
  });
}

}  // namespace mayfly::api::cli
