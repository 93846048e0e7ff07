// The commands that make, list, watch, change and end sandboxes and snapshots.

#include <unistd.h>

#include <future>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/network.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::chrono::seconds kQuietWait{3};
constexpr std::size_t kMaxNoteBytes = 4096;
constexpr unsigned kMaxChildren = 64;
constexpr const char* kTtlHelp = "Delete it after this long without use, such as 90, 10m or 2h";
constexpr const char* kLabelFlag = "-l,--label,--metadata NAME=VALUE";

base::Json new_sandbox(const OptionalText& ttl, const Words& labels) {
  base::Json request = {{"metadata", read_pairs(labels, "--label")}};
  if (ttl) {
    request["ttl_seconds"] = read_seconds(*ttl, "--ttl");
  }
  return request;
}

base::Value post_sandbox(Client& client, const base::Json& request) {
  auto reply = std::async(std::launch::async, [&] {
    return client.ask("POST", kSandboxes.path, base::to_json_text(request));
  });
  if (reply.wait_for(kQuietWait) == std::future_status::timeout && ::isatty(STDERR_FILENO)) {
    show_status("starting the sandbox; a template's first use builds it, which takes minutes");
  }
  reply.wait();
  clear_status();
  return reply.get();
}

/// Makes all of the children or none, as the fork of a sandbox does.
base::Json fork_snapshot(Client& client, const base::Json& request, unsigned count) {
  base::Json children = base::Json::array();
  try {
    while (children.size() < count) {
      children.push_back(post_sandbox(client, request).json());
    }
  } catch (const base::Error&) {
    for (const base::Json& child : children) {
      try_or_show_error(
          [&] { client.request("DELETE", kSandboxes.path_of(child.value("id", ""))); });
    }
    throw;
  }
  return children;
}

void show_note(const base::Value& sandbox, Format format) {
  if (const auto note = sandbox.find("note"); note && !format.json) {
    show_message(base::printable(note->string(), kMaxNoteBytes));
  }
}

Row sandbox_row(const base::Value& sandbox) {
  std::string labels;
  for (const auto& [name, value] : sandbox["metadata"].members()) {
    labels += fmt::format("{}{}={}", labels.empty() ? "" : ",", name, value.string());
  }
  const bool persistent = sandbox["persistent"].boolean();
  return {short_id(sandbox["id"].string()),
          sandbox["template"].string(),
          sandbox["status"].string(),
          age_text(sandbox["created_at"].string()),
          persistent ? "persistent" : fmt::format("{}s", sandbox["ttl_seconds"].number()),
          labels};
}

Row snapshot_row(const base::Value& snapshot) {
  // The part in brackets is only for mayfly to compare, so it is not shown.
  const std::string purpose = text_in(snapshot, "purpose");
  return {short_id(snapshot["id"].string()),
          short_id(snapshot["sandbox_id"].string()),
          snapshot["template"].string(),
          age_text(snapshot["created_at"].string()),
          size_text(snapshot["size_bytes"].integer<std::uint64_t>()),
          purpose.substr(0, purpose.rfind(" ["))};
}

/// `host` is the one of a fleet that is to answer, or empty for any.
int act_on_each(const Collection& collection, std::optional<std::string_view> action,
                const Words& ids, const std::string& host, Format format) {
  Client client = connect_to_agent();
  client.ask_for_host(host);
  base::Json done = base::Json::array();
  for (const std::string& given : ids) {
    try_or_show_error([&] {
      const std::string id = find_id(client, given, {collection});
      const std::string path = collection.path_of(id);
      if (action) {
        const base::Value reply = client.ask("POST", fmt::format("{}/{}", path, *action));
        show_note(reply, format);
        done.push_back(reply.json());
      } else {
        client.request("DELETE", path);
        done.push_back(base::Json::object({{"id", id}}));
      }
      if (!format.json) {
        print_line(id);
      }
    });
  }
  if (format.json) {
    print_json(done);
  }
  return done.size() == ids.size() ? 0 : kOwnFailure;
}

/// The guest's control characters are escaped for a terminal, and written unchanged to a file.
void print_console(std::string_view text) {
  print(::isatty(STDOUT_FILENO) ? base::printable(text, text.size()) : std::string(text));
}

void follow_console(Client& client) {
  while (const auto events = client.receive_events()) {
    for (const base::Value& event : *events) {
      if (const auto line = event.find("line")) {
        print_console(line->string() + "\n");
      }
    }
  }
}

}  // namespace

Command& add_for_each(Command& parent, const std::string& names, const std::string& help,
                      const Collection& collection, std::optional<std::string_view> action) {
  Command& command = parent.report(names, help);
  auto& ids = command.add<Words>("ID", "Their ids, or the start of each");
  auto& host = command.variable<OptionalText>();
  if (action == "resume") {
    command.add("--host NAME", host,
                "In a fleet, move them there. A dead host's sandboxes need it");
  }
  command.action([&, action](Format format) {
    return act_on_each(collection, action, ids, host.value_or(""), format);
  });
  return command;
}

void add_create(Command& mayfly) {
  Command& command = mayfly.report("create", "Start a sandbox, and print its id");
  auto& template_name = command.add<OptionalText>("TEMPLATE,--template NAME", kTemplateHelp);
  auto& from_snapshot =
      command.add<OptionalText>("--from-snapshot ID", "Start from a snapshot instead");
  auto& ttl = command.add<OptionalText>("--ttl TIME", kTtlHelp);
  auto& max_lifetime =
      command.add<OptionalText>("--max-lifetime TIME", "Delete it after this long in any case");
  auto& persistent = command.add<bool>("--persistent", "Neither pause nor delete it unless asked");
  auto& labels = command.add<Words>(kLabelFlag, "Set a label");
  auto& env = command.add<Words>(kEnvFlag, kEnvHelp);
  auto& writable = command.add<Words>(
      "--writable DIR", "Run as an ordinary user, who can write only in such folders");
  auto& network = command.network();
  auto& memory_mb = command.count("--memory-mb N", UINT32_MAX, "RAM, in MiB (the template's)");
  command.examples(
      {"id=$(mayfly create base --ttl 1h --label user=17)",
       "mayfly create --allow '*.example.org' --secret GIT_TOKEN@git.example.org",
       "mayfly create --from-snapshot snap-91c2 --writable /workspace"},
      "Without --ttl, an idle sandbox is paused, and kept for 7 days after its last use.");
  command.action([&](Format format) {
    base::Json request = new_sandbox(ttl, labels);
    request["env"] = read_variables(env);
    request["persistent"] = persistent;
    set_if_given(request, "template", template_name);
    if (max_lifetime) {
      request["max_lifetime_seconds"] = read_seconds(*max_lifetime, "--max-lifetime");
    }
    set_if_given(request, "memory_mb", memory_mb);
    if (!writable.empty()) {
      request["writable"] = writable;
    }
    add_network_details(request, network);
    Client client = connect_to_agent();
    if (from_snapshot) {
      request["from_snapshot"] = find_id(client, *from_snapshot, {kSnapshots});
    }
    const base::Value sandbox = post_sandbox(client, request);
    show_note(sandbox, format);
    print_object(sandbox, format);
  });
}

void add_list(Command& mayfly) {
  Command& command = mayfly.list("ls,ps", "List sandboxes");
  auto& tenant = command.add<OptionalText>("--tenant NAME", kListedTenantHelp);
  auto& status =
      command.add<OptionalText>("--status STATUS", "Only running, paused or failed ones");
  auto& labels = command.add<Words>(kLabelFlag, "Only those with this label");
  auto& filters = command.add<Words>("-f,--filter FILTER", "status=STATUS or label=NAME=VALUE");
  command.add<bool>("-a,--all", "");  // As Docker has it. It changes nothing here.
  command.examples({"mayfly ls --status paused", "mayfly kill $(mayfly ls -q --label user=17)"});
  command.action([&](Format format) {
    for (const std::string& filter : filters) {
      const auto [name, value] = *read_pairs({filter}, "--filter").begin();
      if (base::fold(name) == "status") {
        status = value;
      } else if (base::fold(name) == "label") {
        labels.push_back(value);
      } else {
        base::fail(base::ErrorKind::kInvalid,
                   "--filter takes status=STATUS or label=NAME=VALUE, not \"{}\"",
                   base::printable(filter));
      }
    }
    std::string path = for_tenant(kSandboxes.path, tenant);
    if (status) {
      add_parameter(path, "status", base::fold(*status));
    }
    for (const auto& [name, value] : read_pairs(labels, "--label")) {
      add_parameter(path, "metadata." + name, value);
    }
    print_list(connect_to_agent().ask("GET", path), format,
               {"ID", "TEMPLATE", "STATUS", "CREATED", "TTL", "LABELS"}, sandbox_row,
               tenant.has_value());
  });
}

void add_lifecycle(Command& mayfly) {
  Command& remove = add_for_each(mayfly, "kill,rm", "End sandboxes, and delete them", kSandboxes);
  remove.add<bool>("-f,--force", "");  // As Docker has it. It changes nothing here.
  remove.examples({"mayfly kill 3f9a 77b0", "mayfly kill $(mayfly ls -q)"});
  add_for_each(mayfly, "pause", "Save sandboxes to files, and free their RAM", kSandboxes, "pause")
      .examples({"mayfly pause 3f9a 77b0"}, "Any use resumes a sandbox.");
  add_for_each(mayfly, "resume,unpause", "Start paused or failed sandboxes again", kSandboxes,
               "resume")
      .examples({"mayfly resume $(mayfly ls -q --status paused)"},
                "A failed sandbox goes back to its last save.");
}

void add_snapshot(Command& mayfly) {
  Command& command =
      mayfly.report("snapshot", "Save a sandbox's memory and disk, and print the id");
  auto& sandbox = command.add<OptionalText>("ID", kIdHelp);
  command.examples({"snap=$(mayfly snapshot 3f9a)", "mayfly run --from-snapshot $snap job.py"});
  command.action([&](Format format) {
    if (!sandbox) {
      base::fail(base::ErrorKind::kInvalid, "snapshot takes a sandbox's id, ls or rm");
    }
    Client client = connect_to_agent();
    print_object(client.ask("POST", find_sandbox(client, *sandbox) + "/snapshots"), format);
  });

  Command& listing = command.list("ls", "List snapshots");
  auto& tenant = listing.add<OptionalText>("--tenant NAME", kListedTenantHelp);
  listing.add("--sandbox ID", sandbox, "Only those of this sandbox");
  listing.examples({"mayfly snapshot ls --sandbox 3f9a"});
  listing.action([&](Format format) {
    base::Value list = connect_to_agent().ask("GET", for_tenant(kSnapshots.path, tenant));
    if (sandbox) {
      // The agent filters only by a whole id, and the sandbox may be gone, so none can be found.
      base::Json own = base::Json::array();
      for (const base::Value& snapshot : list.items()) {
        if (abbreviates(*sandbox, snapshot["sandbox_id"].string())) {
          own.push_back(snapshot.json());
        }
      }
      list = base::Value::parse_json(base::to_json_text(own), "the agent's reply");
    }
    print_list(list, format, {"ID", "SANDBOX", "TEMPLATE", "CREATED", "SIZE", "PURPOSE"},
               snapshot_row, tenant.has_value());
  });

  add_for_each(command, "rm", "Delete snapshots", kSnapshots)
      .examples({"mayfly snapshot rm snap-91c2"});
}

void add_fork(Command& mayfly) {
  Command& command =
      mayfly.report("fork", "Start copies of a sandbox or snapshot, and print their ids");
  auto& id = command.add<std::string>("ID", "A sandbox's or a snapshot's id, or the start of it");
  auto& count = command.count("-n,--count N", kMaxChildren, "How many: all or none (1)");
  auto& ttl = command.add<OptionalText>("--ttl TIME", kTtlHelp);
  auto& labels = command.add<Words>(kLabelFlag, "Set a label");
  command.examples({"mayfly fork 3f9a --count 8", "mayfly fork snap-91c2 --ttl 2m"});
  command.action([&](Format format) {
    base::Json request = new_sandbox(ttl, labels);
    Client client = connect_to_agent();
    const std::string origin = find_id(client, id, {kSandboxes, kSnapshots});
    base::Json children;
    if (kSnapshots.is_id(origin)) {
      request["from_snapshot"] = origin;
      children = fork_snapshot(client, request, count.value_or(1));
    } else {
      request["count"] = count.value_or(1);
      const std::string path = kSandboxes.path_of(origin) + "/fork";
      children = client.ask("POST", path, base::to_json_text(request))["children"].json();
    }
    if (format.json) {
      print_json(children);
      return;
    }
    for (const base::Json& child : children) {
      print_line(child.value("id", ""));
    }
  });
}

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
      follow_console(client);
    } else {
      print_console(client.request("GET", path));
    }
  });
}

}  // namespace mayfly::api::cli
