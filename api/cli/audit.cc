// The commands that print, follow and verify the audit log.

#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/store/audit/verify.h"
#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "api/wire/times.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::size_t kPageRecords = 1000;
constexpr std::chrono::milliseconds kReconnectInterval{500};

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

struct AuditFlags {
  Command& command;
  OptionalText& sandbox = command.add<OptionalText>("--sandbox ID", "Only this sandbox's records");
  Words& actions = command.add<Words>("--action NAME,...",
                                      "Only these, such as sandbox.create, or egress for egress.*");
  OptionalText& since = command.add<OptionalText>(
      "--since TIME", "Only from then on: 10m or 2h ago, or 2026-03-01T12:00 in UTC");
  bool& follow = command.add<bool>("-f,--follow", "Go on printing records as they are made");
  OptionalText& tenant =
      command.add<OptionalText>("--tenant NAME", "Whose records (your own tenant's)");
};

base::WallTime read_since(std::string_view text) {
  if (text.contains('-')) {
    return read_time(text, "--since");
  }
  const base::WallTime now = base::wall_time();
  const std::uint64_t since_1970 = std::chrono::system_clock::to_time_t(now);
  return now - std::chrono::seconds(std::min(read_seconds(text, "--since"), since_1970));
}

std::string audit_path(const AuditFlags& flags) {
  std::string path = for_tenant("/v1/audit", flags.tenant);
  if (flags.sandbox && kSandboxes.is_id(base::fold(*flags.sandbox))) {
    add_parameter(path, "sandbox", base::fold(*flags.sandbox));
  }
  for (const std::string& list : flags.actions) {
    add_parameter(path, "action", list);
  }
  if (flags.since) {
    add_parameter(path, "since", base::time_text(read_since(*flags.since)));
  }
  return path;
}

/// The start of an id is matched here: its sandbox may be gone, or another tenant's.
bool is_shown(const base::Value& record, const AuditFlags& flags) {
  return !flags.sandbox || abbreviates(*flags.sandbox, text_in(record, "sandbox"));
}

Table audit_table() {
  return Table({"SEQ", "TIME", "TENANT", "KEY", "ACTION", "SANDBOX", "DETAILS"});
}

void show_audit(const AuditFlags& flags, Format format) {
  std::string path = audit_path(flags);
  add_parameter(path, "limit", std::to_string(kPageRecords));
  Client client = connect_to_agent();
  Table table = audit_table();
  std::string json = "[";
  const char* separator = "\n";
  std::string after;
  for (bool more = true; more;) {
    const std::vector<base::Value> page = client.ask("GET", path + after).items();
    for (const base::Value& record : page) {
      after = fmt::format("&after={}", record["seq"].integer<std::uint64_t>());
      if (!is_shown(record, flags)) {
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

/// Prints records as they come. When the connection is lost, it goes on after the last of them.
class AuditFollower {
 public:
  AuditFollower(const AuditFlags& flags, Format format)
      : flags_(flags), format_(format), path_(audit_path(flags)) {
    add_parameter(path_, "follow", "1");
  }

  /// Ends only by throwing.
  void run() {
    std::optional<Client> client = connect_to_agent();
    open(*client);
    while (true) {
      while (const auto events = receive(*client)) {
        show(*events);
      }
      show_message("lost the agent. Waiting for it to come back");
      while (!reopen(client)) {
        std::this_thread::sleep_for(kReconnectInterval);
      }
      show_message("the agent is back");
    }
  }

 private:
  static bool may_pass(const base::Error& error) {
    using enum base::ErrorKind;
    return error.kind() == kSystem || error.kind() == kBusy || error.kind() == kOverLimit;
  }

  void open(Client& client) const {
    client.start_request("GET", fmt::format("{}&after={}", path_, last_seq_));
    client.until_accepted();
  }

  bool reopen(std::optional<Client>& client) const try {
    client = connect_if_running();
    if (client) {
      open(*client);
    }
    return client.has_value();
  } catch (const base::Error& error) {
    if (!may_pass(error)) {
      throw;
    }
    return false;
  }

  static std::optional<std::vector<base::Value>> receive(Client& client) try {
    return client.receive_events();
  } catch (const base::Error& error) {
    if (!may_pass(error)) {
      throw;
    }
    // A failure that the agent reports at every try must not make this spin.
    std::this_thread::sleep_for(kReconnectInterval);
    return std::nullopt;
  }

  void show(const std::vector<base::Value>& records) {
    std::string lines;
    bool has_rows = false;
    for (const base::Value& record : records) {
      last_seq_ = record["seq"].integer<std::uint64_t>();
      if (!is_shown(record, flags_)) {
        continue;
      }
      if (format_.json) {
        lines += base::to_json_text(record.json()) + "\n";
      } else {
        table_.add(record_row(record));
        has_rows = true;
      }
    }
    // The titles wait for the first row, which gives the columns their widths.
    print(has_rows ? table_.take_text() : lines);
  }

  const AuditFlags& flags_;
  Format format_;
  std::string path_;
  Table table_ = audit_table();
  std::uint64_t last_seq_ = 0;
};

}  // namespace

void add_audit(Command& mayfly) {
  Command& command = mayfly.report("audit", "Print the audit log");
  const AuditFlags flags{command};
  command.examples({"mayfly audit --sandbox 3f9a", "mayfly audit --since 1h --action egress.deny",
                    "mayfly audit --tenant acme --follow --since 0 --json"},
                   "With --follow, --json prints one object a line.");
  command.action([flags](Format format) {
    flags.follow ? AuditFollower(flags, format).run() : show_audit(flags, format);
  });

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
