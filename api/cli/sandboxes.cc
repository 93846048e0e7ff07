// The commands that make, list, change and end sandboxes and snapshots.

#include <unistd.h>

#include <future>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/network.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::chrono::seconds kQuietWait{3};
constexpr std::size_t kMaxNoteBytes = 4096;

base::Json new_sandbox(const std::optional<std::string>& ttl,
                       const std::vector<std::string>& labels) {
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

/// All or none, as with a sandbox's own fork.
base::Json fork_snapshot(Client& client, const base::Json& request, unsigned count) {
  base::Json children = base::Json::array();
  try {
    while (children.size() < count) {
      children.push_back(post_sandbox(client, request).json());
    }
  } catch (const base::Error&) {
    for (const base::Json& child : children) {
      try {
        client.request("DELETE", kSandboxes.path_of(child.value("id", "")));
      } catch (const base::Error& error) {
        show_message(error.what());
      }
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

void print_new(const base::Value& object, Format format) {
  format.json ? print_json(object.json()) : print_line(object["id"].string());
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
  // What follows the name is for mayfly to compare.
  const std::string purpose = text_in(snapshot, "purpose");
  return {short_id(snapshot["id"].string()),
          short_id(snapshot["sandbox_id"].string()),
          snapshot["template"].string(),
          age_text(snapshot["created_at"].string()),
          size_text(snapshot["size_bytes"].integer<std::uint64_t>()),
          purpose.substr(0, purpose.rfind(" ["))};
}

}  // namespace

int create(const CreateOptions& options, Format format) {
  base::Json request = new_sandbox(options.ttl, options.labels);
  request["env"] = read_variables(options.env);
  request["persistent"] = options.persistent;
  if (options.template_name) {
    request["template"] = *options.template_name;
  }
  if (options.max_lifetime) {
    request["max_lifetime_seconds"] = read_seconds(*options.max_lifetime, "--max-lifetime");
  }
  if (options.memory_mb) {
    request["memory_mb"] = *options.memory_mb;
  }
  if (!options.writable.empty()) {
    request["writable"] = options.writable;
  }
  add_network_details(request, options.network);
  Client client = connect_to_agent();
  if (options.from_snapshot) {
    request["from_snapshot"] = find_id(client, *options.from_snapshot, {kSnapshots});
  }
  const base::Value sandbox = post_sandbox(client, request);
  show_note(sandbox, format);
  print_new(sandbox, format);
  return 0;
}

int fork(const std::string& id, const ForkOptions& options, Format format) {
  base::Json request = new_sandbox(options.ttl, options.labels);
  Client client = connect_to_agent();
  const std::string origin = find_id(client, id, {kSandboxes, kSnapshots});
  base::Json children;
  if (kSnapshots.is_id(origin)) {
    request["from_snapshot"] = origin;
    children = fork_snapshot(client, request, options.count.value_or(1));
  } else {
    request["count"] = options.count.value_or(1);
    const std::string path = kSandboxes.path_of(origin) + "/fork";
    children = client.ask("POST", path, base::to_json_text(request))["children"].json();
  }
  if (format.json) {
    print_json(children);
    return 0;
  }
  for (const base::Json& child : children) {
    print_line(child.value("id", ""));
  }
  return 0;
}

int list_sandboxes(const ListOptions& options, Format format) {
  std::optional<std::string> status = options.status;
  std::vector<std::string> labels = options.labels;
  for (const std::string& filter : options.filters) {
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
  std::string path = for_tenant(kSandboxes.path, options.tenant);
  if (status) {
    add_parameter(path, "status", base::fold(*status));
  }
  for (const auto& [name, value] : read_pairs(labels, "--label")) {
    add_parameter(path, "metadata." + name, value);
  }
  print_list(connect_to_agent().ask("GET", path), format,
             {"ID", "TEMPLATE", "STATUS", "CREATED", "TTL", "LABELS"}, sandbox_row,
             options.tenant.has_value());
  return 0;
}

int act_on_each(const Collection& collection, const std::vector<std::string>& ids,
                std::optional<std::string_view> action, std::string_view host, Format format) {
  Client client = connect_to_agent();
  client.ask_for_host(host);
  base::Json done = base::Json::array();
  for (const std::string& given : ids) {
    try {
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
    } catch (const base::Error& error) {
      show_message(error.what());
    }
  }
  if (format.json) {
    print_json(done);
  }
  return done.size() == ids.size() ? 0 : kOwnFailure;
}

int take_snapshot(const std::string& sandbox, Format format) {
  Client client = connect_to_agent();
  const std::string path = kSandboxes.path_of(find_id(client, sandbox, {kSandboxes}));
  print_new(client.ask("POST", path + "/snapshots"), format);
  return 0;
}

int list_snapshots(const std::optional<std::string>& sandbox,
                   const std::optional<std::string>& tenant, Format format) {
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
  return 0;
}

}  // namespace mayfly::api::cli
