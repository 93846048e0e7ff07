// mayfly exec and mayfly shell: one command in a sandbox, over a WebSocket.
//
// A signal simply ends the process. The agent then sees the connection close, and kills the
// command.

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <thread>

#include <nlohmann/json.hpp>

#include "agent/net/stream.h"
#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/network.h"
#include "api/cli/output.h"
#include "api/cli/signals.h"
#include "api/wire/clipped_output.h"
#include "api/wire/errors.h"
#include "api/wire/run_reply.h"
#include "api/wire/websocket.h"
#include "base/file.h"
#include "base/random.h"
#include "base/scope_exit.h"

namespace mayfly::api::cli {
namespace {

using agent::Task;
using base::ErrorKind;

/// What a request's head has room for, beside its path and headers.
constexpr std::size_t kMaxQueryBytes = Parser::kMaxHeadBytes - 2 * base::kKiB;

constexpr std::chrono::seconds kCloseLimit{1};

/// Passes every key on stdin through, until it is destroyed or a signal ends the process.
class RawTerminal {
 public:
  RawTerminal() {
    base::check(::tcgetattr(STDIN_FILENO, &saved_), "cannot read the terminal's modes");
    on_fatal_signal_.emplace([this] { restore(); });
    termios raw = saved_;
    ::cfmakeraw(&raw);
    base::check(::tcsetattr(STDIN_FILENO, TCSANOW, &raw), "cannot set the terminal's modes");
  }
  ~RawTerminal() { restore(); }

 private:
  void restore() const { ::tcsetattr(STDIN_FILENO, TCSANOW, &saved_); }

  termios saved_{};
  std::optional<OnFatalSignal> on_fatal_signal_;
};

/// Nothing if there is no terminal, or it does not know its size.
std::optional<protocol::guest::Resize> window_size() {
  for (const int fd : {STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO}) {
    if (winsize size{}; ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) {
      return protocol::guest::Resize{size.ws_row, size.ws_col};
    }
  }
  return std::nullopt;
}

/// A descriptor that has something to read after each change of size. Call it before starting any
/// thread, which must inherit the blocked signal.
base::Fd watch_window() {
  sigset_t change;
  ::sigemptyset(&change);
  ::sigaddset(&change, SIGWINCH);
  ::pthread_sigmask(SIG_BLOCK, &change, nullptr);
  return base::Fd(base::check(::signalfd(-1, &change, SFD_CLOEXEC), "cannot watch the terminal"));
}

struct ExecRequest {
  std::string query;
  /// Goes before the user's own stdin.
  std::string script;
};

ExecRequest make_request(const ExecOptions& options) {
  const OptionalText& line = options.line;
  ExecRequest request;
  add_parameter(request.query, "tty", options.tty ? "1" : "0");
  if (const auto size = window_size(); size && options.tty) {
    add_parameter(request.query, "rows", std::to_string(size->rows));
    add_parameter(request.query, "cols", std::to_string(size->columns));
  }
  if (options.folder) {
    add_parameter(request.query, "cwd", *options.folder);
  }
  if (options.timeout_seconds) {
    add_parameter(request.query, "timeout_seconds",
                  fmt::format("{}", checked_timeout(*options.timeout_seconds)));
  }
  for (const auto& [name, value] : read_variables(options.env)) {
    add_parameter(request.query, "env." + name, value);
  }
  // A terminal would echo a script, and cut its lines.
  if (line && !options.tty && request.query.size() + url_encoded(*line).size() > kMaxQueryBytes) {
    // The mark at its end shows that all of it has arrived.
    const std::string mark = base::random_hex(8);
    request.script = *line + mark;
    add_parameter(
        request.query, "cmd",
        fmt::format(R"sh(set -- "$(command -p head -c {0})"; case $1 in )sh"
                    R"sh(*{1}) eval "set --; ${{1%{1}}}";; )sh"
                    R"sh(*) echo 'mayfly: the command was cut off' >&2; exit 125; esac)sh",
                    request.script.size(), mark));
  } else if (line) {
    add_parameter(request.query, "cmd", *line);
  }
  if (request.query.size() > kMaxQueryBytes + base::kKiB) {
    base::fail(ErrorKind::kTooLarge,
               "the variables, and with -t the command, must fit in {} bytes of a URL. Copy a "
               "script in with mayfly cp",
               kMaxQueryBytes);
  }
  return request;
}

/// The loop cannot read stdin itself: it may be a file, and its flags are not ours to change.
void copy_stdin(base::Fd socket) {
  std::array<char, protocol::kChunkSize> buffer;
  for (std::string_view bytes; !(bytes = base::read_some(STDIN_FILENO, buffer, "stdin")).empty();) {
    if (!send_all(socket, bytes)) {
      base::fail_errno("cannot pass stdin on");
    }
  }
}

class ExecSession {
 public:
  ExecSession(Client::Upgrade upgrade, const ExecOptions& options, Format format)
      : upgrade_(std::move(upgrade)), options_(options), format_(format) {}

  /// Returns the agent's last message.
  Task<std::string> run(std::string script) {
    agent::Stream window(watch_window());
    // The loop does not end while the socket has a read under way.
    const base::ScopeExit drop([this] { socket_.reset(); });
    socket_.emplace(std::move(upgrade_.socket));
    co_await socket_->connect(upgrade_.host, upgrade_.target, upgrade_.key);
    std::optional<RawTerminal> raw;
    if (options_.tty && options_.interactive && ::isatty(STDIN_FILENO)) {
      raw.emplace();
    }
    co_await agent::first_of(show_output(), agent::both(send_input(script), send_sizes(window)));
    co_await socket_->close(kCloseLimit);
    co_return exit_message_;
  }

  base::Json report(base::Json exit) const {
    exit.erase("type");
    exit["stdout"] = stdout_.text();
    exit["stderr"] = stderr_.text();
    exit["truncated"] = stdout_.is_clipped() || stderr_.is_clipped();
    return exit;
  }

 private:
  Task<> show_output() {
    while (exit_message_.empty()) {
      const auto message = co_await socket_->receive();
      if (!message) {
        base::fail(ErrorKind::kSystem, "the agent at {} went away before the command had ended",
                   upgrade_.host);
      }
      message->is_text ? take_notice(message->bytes) : take_output(message->bytes);
    }
  }

  void take_notice(const std::string& text) {
    const std::string type = text_in(base::Value::parse_json(text, "the agent's message"), "type");
    if (type == "error") {
      throw error_from_json(text);
    }
    if (type == "exit") {
      exit_message_ = text;
    }
  }

  void take_output(std::string_view bytes) {
    const int stream = bytes.empty() ? 0 : bytes.front();
    if (stream != STDOUT_FILENO && stream != STDERR_FILENO) {
      return;
    }
    if (format_.json) {
      (stream == STDOUT_FILENO ? stdout_ : stderr_).append(bytes.substr(1));
    } else {
      // As with any filter, a reader that has had enough ends us quietly. A lost agent must not.
      std::signal(SIGPIPE, SIG_DFL);
      base::write_all(stream, bytes.substr(1), "the command's output");
      std::signal(SIGPIPE, SIG_IGN);
    }
  }

  Task<bool> send(bool is_text, std::string_view bytes) {
    return socket_->send({is_text, std::string(bytes)});
  }

  Task<> send_input(std::string_view script) {
    for (std::size_t sent = 0; sent < script.size(); sent += protocol::kChunkSize) {
      co_await send(false, script.substr(sent, protocol::kChunkSize));
    }
    if (options_.interactive) {
      co_await send_stdin();
    }
    co_await send(true, R"({"type":"eof"})");
  }

  Task<> send_stdin() {
    auto ends = base::make_socket_pair();
    std::packaged_task<void(base::Fd)> copier(copy_stdin);
    std::future<void> copied = copier.get_future();
    std::thread(std::move(copier), std::move(ends.second)).detach();
    agent::Stream input(std::move(ends.first));
    for (bool open = true; open;) {
      const std::string_view bytes = co_await input.read();
      if (bytes.empty()) {
        copied.get();
        break;
      }
      open = co_await send(false, bytes);
    }
  }

  Task<> send_sizes(agent::Stream& window) {
    while (true) {
      co_await window.read();
      if (const auto size = window_size(); size && options_.tty) {
        const std::string message =
            fmt::format(R"({{"type":"resize","rows":{},"cols":{}}})", size->rows, size->columns);
        co_await send(true, message);
      }
    }
  }

  Client::Upgrade upgrade_;
  const ExecOptions& options_;
  Format format_;
  std::optional<WebSocket> socket_;
  ClippedOutput stdout_{agent::Limits().output_bytes};
  ClippedOutput stderr_{agent::Limits().output_bytes};
  std::string exit_message_;
};

}  // namespace

int exec(const ExecOptions& options, Format format) {
  const ExecRequest request = make_request(options);
  Client client = connect_to_agent();
  const std::string id = find_id(client, options.sandbox, {kSandboxes});
  const std::string path = kSandboxes.path_of(id);
  ExecSession session(std::move(client).upgrade(path + "/exec/pty" + request.query), options,
                      format);
  std::string last;
  agent::run_loop(agent::into(last, session.run(request.script)));
  std::signal(SIGPIPE, SIG_DFL);

  const auto exit = base::Value::parse_json(last, "the agent's message");
  if (format.json) {
    print_json(session.report(exit.json()));
  } else {
    show_denials(read_denials(exit),
                 options.remedy.value_or(fmt::format("mayfly egress {} --allow", short_id(id))));
    if (exit["timed_out"].boolean()) {
      show_message("--timeout gives the command more time");
    }
  }
  return exit["exit_code"].integer<std::uint8_t>();
}

void add_exec_and_shell(Command& mayfly) {
  Command& command = mayfly.report("exec", "Run a command in a sandbox");
  auto& options = command.variable<ExecOptions>();
  auto& words = command.rest("COMMAND [ARG...]");
  auto& after_dashes = command.after_dashes();
  command.add("-c LINE", options.line, "A line for bash, instead of a command")
      .add("-i,--interactive", options.interactive, "Pass stdin on")
      .add("-t,--tty", options.tty, "Give it a terminal")
      .add("--timeout SECONDS", options.timeout_seconds, "Time limit (none)")
      .examples({"mayfly exec 3f9a ls -l /tmp", "mayfly exec 3f9a -c 'du -s * | sort -n'",
                 "mayfly exec -it 3f9a python3", "tar c src | mayfly exec -i 3f9a tar x"},
                "Exits with the command's status, 124 on timeout, or 125 if mayfly itself "
                "failed.");
  command.action([&](Format format) {
    if (after_dashes) {
      // After the command's name, the dashes are the command's own.
      if (!words.empty()) {
        words.emplace_back("--");
      }
      words.insert(words.end(), after_dashes->begin(), after_dashes->end());
    }
    if (options.line.has_value() != words.empty()) {
      base::fail(ErrorKind::kInvalid,
                 "give either a command and its arguments, or -c with a line for the shell");
    }
    options.line = options.line.value_or(shell_line(words));
    return exec(options, format);
  });

  Command& shell = mayfly.command("shell", "Open a shell in a sandbox");
  shell.examples({"mayfly shell 3f9a", "mayfly shell $(mayfly create base)"});
  shell.action([&](Format) {
    options.interactive = true;
    options.tty = ::isatty(STDIN_FILENO);
    // As with ssh, commands from a pipe or a file run without a terminal.
    if (!options.tty) {
      options.line = "exec \"$0\" -l";
    }
    return exec(options, {});
  });

  for (Command* each : {&command, &shell}) {
    each->add("ID", options.sandbox, kIdHelp)
        .add(kEnvFlag, options.env, kEnvHelp)
        .add("-w,--workdir DIR", options.folder, "Start in this folder (/workspace)");
  }
}

}  // namespace mayfly::api::cli
