// mayfly audit: reads and checks the audit log.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "agent/store/audit/verify.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/table.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::size_t kPageRecords = 1000;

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
    return agent::verify_audit_log(agent::make_config(agent::local_settings()).state_dir / "audit");
  }
  const base::Value reply = connect_to_agent().ask("GET", "/v1/audit/verify");
  agent::Verdict verdict{reply["records"].integer<std::uint64_t>(), text_in(reply, "last_hash")};
  if (!reply["ok"].boolean()) {
    verdict.fault = reply["fault"].string();
  }
  return verdict;
}

int show_audit(const OptionalText& sandbox, const OptionalText& tenant, Format format) {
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
  return 0;
}

}  // namespace

void add_audit(Command& mayfly) {
  Command& command = mayfly.report("audit", "Print the audit log");
  auto& sandbox = command.add<OptionalText>("--sandbox ID", "Only this sandbox's records");
  auto& tenant = command.add<OptionalText>("--tenant NAME", "Whose records (your own tenant's)");
  command.examples({"mayfly audit --sandbox 3f9a", "mayfly audit --tenant acme --json"});
  command.action([&](Format format) { return show_audit(sandbox, tenant, format); });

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

}  // namespace mayfly::api::cli
