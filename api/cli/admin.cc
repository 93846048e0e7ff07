// The operator's commands: tenants' keys, the audit log and a fleet's hosts.

#include <ranges>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/store/audit/verify.h"
#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

constexpr std::size_t kPageRecords = 1000;

std::string scopes_of(const base::Value& key) {
  return fmt::to_string(fmt::join(key["scopes"].strings(), ","));
}

Row key_row(const base::Value& key) {
  return {short_id(key["id"].string()), key["tenant"].string(), scopes_of(key),
          age_text(key["created_at"].string())};
}

/// The members that have no column of their own and are of use to a person. --json prints all.
std::string details_of(base::Json record) {
  for (const char* key : {"version", "seq", "time", "tenant", "key_id", "action", "sandbox",
                          "previous", "hash", "call", "digest", "template"}) {
    record.erase(key);
  }
  if (record.contains("code") && record["code"].contains("start")) {
    record["code"] = base::Json(record["code"]["start"]);
  }
  std::string text;
  for (const auto& [key, value] : record.items()) {
    if (!value.empty() && value != false) {
      text += fmt::format("{}={} ", key, base::to_json_text(value));
    }
  }
  return text;
}

Row record_row(const base::Value& record) {
  return {std::to_string(record["seq"].integer<std::uint64_t>()),
          record["time"].string(),
          text_in(record, "tenant"),
          short_id(text_in(record, "key_id")),
          record["action"].string(),
          short_id(text_in(record, "sandbox")),
          details_of(record.json())};
}

agent::Verdict find_verdict() {
  if (!agent::environment("MAYFLY_API")) {
    return agent::verify_audit_log(agent::local_config().state_dir / "audit");
  }
  const base::Value reply = connect_to_agent().ask("GET", "/v1/audit/verify");
  agent::Verdict verdict{reply["records"].integer<std::uint64_t>(), text_in(reply, "last_hash")};
  if (!reply["ok"].boolean()) {
    verdict.fault = reply["fault"].string();
  }
  return verdict;
}

void show_audit(const OptionalText& sandbox, const OptionalText& tenant, Format format) {
  std::string path = for_tenant(fmt::format("/v1/audit?limit={}", kPageRecords), tenant);
  // The start of an id is matched here: its sandbox may be gone, or another tenant's.
  if (sandbox && kSandboxes.is_id(base::fold(*sandbox))) {
    add_parameter(path, "sandbox", base::fold(*sandbox));
  }

  Client client = connect_to_agent();
  Table table({"SEQ", "TIME", "TENANT", "KEY", "ACTION", "SANDBOX", "DETAILS"});
  std::string json = "[";
  const char* separator = "\n";
  std::string after;
  for (bool more = true; more;) {
    const std::vector<base::Value> page = client.ask("GET", path + after).items();
    for (const base::Value& record : page) {
      after = fmt::format("&after={}", record["seq"].integer<std::uint64_t>());
      if (sandbox && !abbreviates(*sandbox, text_in(record, "sandbox"))) {
        continue;
      }
      if (format.json) {
        json += std::exchange(separator, ",\n") + base::to_json_text(record.json());
      } else {
        table.add(record_row(record));
      }
    }
    more = page.size() == kPageRecords;
    print(format.json ? std::exchange(json, {}) + (more ? "" : "\n]\n") : table.take_text());
  }
}

Row host_row(const base::Value& host) {
  const auto size = [&](std::string_view key) {
    return size_text(host[key].integer<std::uint64_t>() * base::kMiB);
  };
  return {host["name"].string(),
          host["url"].string(),
          host["draining"].boolean() ? "draining" : "ready",
          fmt::format("{}", host["sandboxes"].number()),
          size("used_mb") + " of " + size("memory_mb"),
          host["cpu"].string().substr(0, 8)};
}

}  // namespace

void add_keys(Command& mayfly) {
  Command& keys = mayfly.command("key", "Make, list and revoke tenants' keys");
  keys.examples({"mayfly key create --tenant acme", "mayfly key ls"});

  Command& command = keys.report("create", "Make a key, and print it");
  auto& tenant = command.add<OptionalText>("--tenant NAME", "Whose it is (your own tenant)");
  auto& scopes = command.add<Words>("--scope,--scopes NAME,...",
                                    "run, sandboxes, egress or admin (run,sandboxes)");
  command.examples({"key=$(mayfly key create --tenant acme --scope run)"});
  command.action([&](Format format) {
    base::Json request = base::Json::object();
    set_if_given(request, "tenant", tenant);
    for (const std::string& list : scopes) {
      // An empty flag must not pass for none, which would give the default scopes.
      for (const auto scope : std::views::split(list.empty() ? " " : std::string_view(list), ',')) {
        request["scopes"].push_back(base::fold({scope.begin(), scope.end()}));
      }
    }
    const base::Value key = connect_to_agent().ask("POST", kKeys.path, base::to_json_text(request));
    if (format.json) {
      print_json(key.json());
      return;
    }
    show_message(
        base::printable(fmt::format("made {} for {}, with the scopes {}. It is shown only once",
                                    key["id"].string(), key["tenant"].string(), scopes_of(key)),
                        1000));
    print_line(key["key"].string());
  });

  Command& listing = keys.list("ls", "List keys");
  listing.examples({"mayfly key ls --json"});
  listing.action([](Format format) {
    print_list(connect_to_agent().ask("GET", kKeys.path), format,
               {"ID", "TENANT", "SCOPES", "CREATED"}, key_row);
  });
  add_for_each(keys, "revoke,rm", "Revoke keys", kKeys).examples({"mayfly key revoke key-5d1e"});
}

void add_audit(Command& mayfly) {
  Command& command = mayfly.report("audit", "Print the audit log");
  auto& sandbox = command.add<OptionalText>("--sandbox ID", "Only this sandbox's records");
  auto& tenant = command.add<OptionalText>("--tenant NAME", "Whose records (your own tenant's)");
  command.examples({"mayfly audit --sandbox 3f9a", "mayfly audit --tenant acme --json"});
  command.action([&](Format format) { show_audit(sandbox, tenant, format); });

  Command& verify = command.report("verify", "Check that the log is as it was written");
  verify.examples({"mayfly audit verify"},
                  "Exits with 1 on a fault. Without MAYFLY_API it reads the state folder itself.");
  verify.action([](Format format) {
    const agent::Verdict verdict = find_verdict();
    if (format.json) {
      print_json({{"ok", !verdict.fault},
                  {"records", verdict.records},
                  {"last_hash", verdict.last_hash},
                  {"fault", verdict.fault ? base::Json(*verdict.fault) : base::Json()}});
    } else if (verdict.fault) {
      print(fmt::format("fault, after {} sound records: {}\n", verdict.records,
                        base::printable(*verdict.fault, 2000)));
    } else {
      print_line(fmt::format("ok: {} records, last hash {}", verdict.records, verdict.last_hash));
    }
    return verdict.fault ? 1 : 0;
  });
}

void add_hosts_and_drain(Command& mayfly) {
  Command& listing = mayfly.report("hosts", "List the hosts of a fleet");
  listing.examples({"mayfly hosts"});
  listing.action([](Format format) {
    print_list(connect_to_agent().ask("GET", "/v1/hosts"), format,
               {"NAME", "URL", "STATUS", "SANDBOXES", "MEMORY", "CPU"}, host_row);
  });

  Command& command = mayfly.report("drain", "Move a host's persistent sandboxes to the others");
  auto& host = command.add<std::string>("HOST", "Its name");
  auto& undo = command.add<bool>("--undo", "Let it take sandboxes again");
  command.examples({"mayfly drain node-2", "mayfly drain node-2 --undo"},
                   "The host takes no new sandbox until --undo, or until its agent restarts.");
  command.action([&](Format format) {
    const std::string path = fmt::format("/v1/hosts/{}/drain", url_encoded(base::fold(host)));
    Client client = connect_to_agent();
    if (undo) {
      client.request("DELETE", path);
      return 0;
    }
    const base::Value reply = client.ask("POST", path);
    if (format.json) {
      print_json(reply.json());
    } else {
      for (const auto& [id, new_host] : reply["moved"].members()) {
        print_line(fmt::format("{} is on {}", id, new_host.string()));
      }
      for (const auto& [id, reason] : reply["failures"].members()) {
        show_message(base::printable(fmt::format("{} stays: {}", id, reason.string()), 2000));
      }
    }
    return reply["failures"].members().empty() ? 0 : kOwnFailure;
  });
}

}  // namespace mayfly::api::cli
