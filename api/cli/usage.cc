// The commands that show what sandboxes use: top, metrics and df.

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "api/cli/signals.h"
#include "api/cli/top_screen.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr const char* kUsageTenantHelp = "Only this tenant's (for the admin key, all)";

/// With no --tenant, the operator sees every tenant's.
OptionalText tenant_to_show(Client& client, const OptionalText& given) {
  if (!given && client.ask("GET", "/v1/me")["key_id"].string() == agent::kOperatorKeyId) {
    return agent::kEveryTenant;
  }
  return given;
}

/// These replies grow with the number of sandboxes, so only their size in bytes is limited.
base::Value ask_for_long_list(Client& client, const std::string& path) {
  return base::Value::parse_json(client.request("GET", path), "the agent's reply", SIZE_MAX);
}

/// One request for each host. One that fails does not hide the others.
TopSample take_sample(Client& client, const std::string& path) {
  client.ask_for_host("");
  const base::Value first = ask_for_long_list(client, path);
  TopSample sample{.at = std::chrono::steady_clock::now(), .sandboxes = first["sandboxes"].items()};
  for (const std::string& host : first["other_hosts"].strings()) {
    client.ask_for_host(host);
    try {
      std::ranges::move(ask_for_long_list(client, path)["sandboxes"].items(),
                        std::back_inserter(sample.sandboxes));
    } catch (const base::Error& error) {
      sample.failures.push_back(fmt::format("{} is left out: {}", host, error.what()));
    }
  }
  return sample;
}

/// Has keys arrive at once and unseen, until it is destroyed or a signal ends the process.
class KeyReader {
 public:
  KeyReader() : is_terminal_(::tcgetattr(STDIN_FILENO, &saved_) == 0) {
    if (is_terminal_) {
      on_fatal_signal_.emplace([this] { restore(); });
      termios keys = saved_;
      keys.c_lflag &= ~(ICANON | ECHO);
      keys.c_cc[VMIN] = 1;
      ::tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
  }
  ~KeyReader() { restore(); }

  /// Waits for that long, unless q is pressed or the terminal goes away.
  bool quits_within(std::chrono::milliseconds time) const {
    const auto now = std::chrono::steady_clock::now;
    for (const auto end = now() + time; time.count() > 0;
         time = std::chrono::ceil<std::chrono::milliseconds>(end - now())) {
      pollfd input{.fd = is_terminal_ ? STDIN_FILENO : -1, .events = POLLIN};
      char key = 0;
      if (::poll(&input, 1, static_cast<int>(time.count())) > 0 &&
          (::read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q')) {
        return true;
      }
    }
    return false;
  }

 private:
  void restore() const {
    if (is_terminal_) {
      ::tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
    }
  }

  termios saved_{};
  bool is_terminal_;
  std::optional<OnFatalSignal> on_fatal_signal_;
};

std::size_t rows_of_terminal() {
  constexpr std::size_t kUsualRows = 24;
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row
                                                                           : kUsualRows;
}

void show_live(Client& client, const std::string& path, TopView view,
               std::chrono::seconds interval) {
  TopSample before;
  TopSample now = take_sample(client, path);
  const KeyReader keys;
  // What the terminal showed moves into its scrollback, instead of being drawn over.
  print(std::string(rows_of_terminal(), '\n'));
  while (true) {
    print(top_frame(now, before, view, rows_of_terminal()));
    if (keys.quits_within(interval)) {
      return;
    }
    before = std::exchange(now, take_sample(client, path));
  }
}

int show_once(TopSample sample, TopView view, Format format) {
  if (format.json) {
    base::Json list = base::Json::array();
    for (const TopRow& row : top_rows(sample, {}, view.order)) {
      list.push_back(row.sandbox.json());
    }
    print_json(list);
  } else {
    print(top_table(sample, view));
  }
  for (const std::string& failure : sample.failures) {
    show_message(base::printable(failure, 2000));
  }
  return sample.failures.empty() ? 0 : kOwnFailure;
}

std::string size_in(const base::Value& object, std::string_view key) {
  return size_text(object[key].integer<std::uint64_t>());
}

void show_kinds(const base::Value& report) {
  Table table({"KIND", "COUNT", "SIZE", "FREEABLE"});
  for (const base::Value& kind : report["kinds"].items()) {
    std::string name = kind["kind"].string();
    name = name == "built_in_templates" ? "built-in templates" : name;
    std::ranges::replace(name, '_', ' ');
    const auto count = kind.find("count");
    table.add({name, count ? std::to_string(count->integer<std::uint64_t>()) : "-",
               size_in(kind, "bytes"),
               count || name == "cache" ? size_in(kind, "freeable_bytes") : "-"});
  }
  table.add({"total", "", size_in(report, "total_bytes")});
  print(table.take_text() + "\n");
  const bool is_host = report.find("free_bytes").has_value();
  print_line(fmt::format(
      "{} counts against {}, which allows {}.{}", size_in(report, "stored_bytes"),
      is_host ? "stored-mib" : "tenant-stored-mib", size_in(report, "stored_limit_bytes"),
      is_host ? fmt::format(" The disk has {} free.", size_in(report, "free_bytes")) : ""));
  print_line(
      is_host
          ? "FREEABLE is what deleting all of a kind would free, or `mayfly prune` in the cache."
          : "FREEABLE is what deleting all of a kind would free.");
}

void show_items(const base::Value& report) {
  Table table({"KIND", "ID", "TENANT", "SIZE", "FREEABLE"});
  for (const base::Value& item : report["items"].items()) {
    const std::string kind = item["kind"].string();
    const std::string id = item["id"].string();
    const char* noun = kind == "sandboxes" ? "sandbox" : "snapshot";
    table.add({kind == "templates" ? "template" : noun, kind == "templates" ? id : short_id(id),
               item["tenant"].string(), size_in(item, "bytes"), size_in(item, "freeable_bytes")});
  }
  print("\n" + table.take_text());
}

}  // namespace

void add_top_and_metrics(Command& mayfly) {
  Command& top = mayfly.report("top", "Show what sandboxes use, live");
  auto& tenant = top.add<OptionalText>("--tenant NAME", kUsageTenantHelp);
  auto& sort = top.add<OptionalText>("--sort COLUMN", "cpu, memory, disk, sent or received (cpu)");
  auto& seconds = top.count("--interval SECONDS", 3600, "Between updates (2)");
  top.examples(
      {"mayfly top", "mayfly top --tenant acme --sort memory | head"},
      "Press q to quit. With --json, or into a pipe or a file, it lists all of them once.");
  top.action([&](Format format) {
    TopView view{.order = read_top_order(sort.value_or("cpu"))};
    Client client = connect_to_agent();
    const OptionalText shown = tenant_to_show(client, tenant);
    view.with_tenant = shown && base::trim(*shown) == agent::kEveryTenant;
    const std::string path = for_tenant("/v1/sandbox-metrics", shown);
    if (format.json || ::isatty(STDOUT_FILENO) == 0 || agent::environment("TERM") == "dumb") {
      return show_once(take_sample(client, path), view, format);
    }
    show_live(client, path, view, std::chrono::seconds(seconds.value_or(2)));
    return 0;
  });

  Command& one = mayfly.report("metrics", "Print what one sandbox uses");
  auto& sandbox = one.add<std::string>("ID", kIdHelp);
  one.examples({"mayfly metrics 3f9a --json"}, "It does not resume a paused sandbox.");
  one.action([&](Format format) {
    Client client = connect_to_agent();
    const base::Value metrics = client.ask("GET", find_sandbox(client, sandbox) + "/metrics");
    if (format.json) {
      print_json(metrics.json());
      return;
    }
    Table table(metrics_titles());
    table.add(metrics_cells(metrics));
    print(table.take_text());
  });
}

void add_df(Command& mayfly) {
  Command& command = mayfly.report("df", "Show what takes the disk");
  auto& tenant = command.add<OptionalText>("--tenant NAME", kUsageTenantHelp);
  auto& verbose =
      command.add<bool>("-v,--verbose", "Also list each sandbox, snapshot and template");
  auto& host = command.add<OptionalText>("--host NAME", "In a fleet, the disk of this host");
  command.examples({"mayfly df", "mayfly df -v --tenant acme"},
                   "A file that several of them share counts once.");
  command.action([&](Format format) {
    Client client = connect_to_agent();
    client.ask_for_host(host.value_or(""));
    const std::string path = for_tenant("/v1/disk", tenant_to_show(client, tenant));
    const base::Value report = ask_for_long_list(client, path);
    if (format.json) {
      print_json(report.json());
      return;
    }
    show_kinds(report);
    if (verbose) {
      show_items(report);
    }
  });
}

}  // namespace mayfly::api::cli
