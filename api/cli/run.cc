// mayfly run: one call, streamed in both directions.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/network.h"
#include "api/cli/out_folder.h"
#include "api/cli/output.h"
#include "api/cli/signals.h"
#include "api/cli/uploads.h"
#include "api/wire/run_reply.h"
#include "api/wire/run_request.h"
#include "api/wire/run_stream.h"
#include "base/file.h"
#include "base/overloaded.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

namespace guest = protocol::guest;
using base::ErrorKind;

struct RunOptions {
  Command& command;
  std::optional<Words>& args = command.after_dashes();
  OptionalText& file = command.add<OptionalText>("FILE", "The script, or - to read it from stdin");
  OptionalText& code = command.add<OptionalText>("-c CODE", "The code itself");
  OptionalText& language =
      command.add<OptionalText>("--lang NAME", "python, shell or node (by the file's ending)");
  OptionalText& template_name = command.add<OptionalText>("--template NAME", kTemplateHelp);
  OptionalText& from_snapshot =
      command.add<OptionalText>("--from-snapshot ID", "Start from a snapshot instead");
  std::optional<double>& timeout_seconds =
      command.add<std::optional<double>>("--timeout SECONDS", "Time limit (25)");
  Words& env = command.add<Words>(kEnvFlag, kEnvHelp);
  Words& put = command.add<Words>("--put LOCAL[:GUEST]",
                                  "Copy a file or folder in, by default to /workspace");
  Words& exclude = command.add<Words>("--exclude PATTERN", kExcludeHelp);
  OptionalText& out =
      command.add<OptionalText>("--out DIR", "Save plots, and the files left in /workspace");
  NetworkFlags& network = command.network();
  bool& json = command.add<bool>("--json", "Print the reply of POST /v1/run");
};

std::string read_code(const RunOptions& options) {
  if (options.code.has_value() == options.file.has_value()) {
    base::fail(ErrorKind::kInvalid,
               "give one of -c CODE, a FILE, or - for stdin. Arguments for "
               "the code go after --");
  }
  if (options.code) {
    return *options.code;
  }
  return *options.file == "-" ? base::read_all(STDIN_FILENO, protocol::kMaxFramePayload, "stdin")
                              : base::read_file(*options.file, protocol::kMaxFramePayload);
}

std::string language_of(const RunOptions& options) {
  if (options.language) {
    language_named(*options.language);
    return *options.language;
  }
  const std::string ending =
      base::fold(agent::Path(options.file.value_or("")).extension().string());
  if (ending == ".sh" || ending == ".bash") {
    return "shell";
  }
  return ending == ".js" || ending == ".mjs" || ending == ".cjs" ? "node" : "python";
}

base::Json request_json(const RunOptions& options) {
  base::Json request = {{"language", language_of(options)},
                        {"args", options.args.value_or(Words())},
                        {"artifacts", options.out || options.json}};
  if (options.file && *options.file != "-") {
    request["filename"] = agent::Path(*options.file).filename().string();
  }
  set_if_given(request, "template", options.template_name);
  if (options.timeout_seconds) {
    request["timeout_seconds"] = checked_timeout(*options.timeout_seconds);
  }
  for (const auto& [name, value] : read_variables(options.env)) {
    request["env"][name] = value;
  }
  add_network_details(request, options.network);
  return request;
}

/// nohup leaves stdin open for writing only.
bool stdin_has_input() {
  return !::isatty(STDIN_FILENO) && (::fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_WRONLY;
}

/// The request's side of the stream, which has a thread to itself.
struct Sender {
  Client client;
  std::string opening;
  std::vector<Upload> uploads;
  bool with_stdin = false;
  std::exception_ptr failure;
  std::atomic<bool> failed = false;

  bool send_content(int fd, FrameType type, std::string_view what) {
    std::array<char, protocol::kChunkSize> buffer;
    for (std::string_view bytes; !(bytes = base::read_some(fd, buffer, what)).empty();) {
      if (!client.send_piece(frame_of(type, bytes))) {
        return false;
      }
    }
    return true;
  }

  bool send_file(const Upload& upload) {
    const base::Fd file = base::open_file(upload.local);
    const bool executable = (status(upload.local).permissions() &
                             std::filesystem::perms::owner_exec) != std::filesystem::perms::none;
    return client.send_piece(frame_of(guest::File{upload.guest, executable})) &&
           send_content(file.get(), FrameType::kData, upload.local.string());
  }

  void send_all() {
    try {
      if (client.send_piece(opening) &&
          std::ranges::all_of(uploads, [&](const Upload& each) { return send_file(each); }) &&
          client.send_piece(frame_of(FrameType::kGo)) &&
          (!with_stdin || send_content(STDIN_FILENO, FrameType::kStdin, "stdin"))) {
        client.send_end();
      }
    } catch (...) {
      failure = std::current_exception();
      failed = true;
      client.hang_up();
    }
  }
};

/// Puts each event where the options say.
class Receiver {
 public:
  Receiver(const RunOptions& options, const std::vector<Upload>& uploads) {
    if (options.out) {
      out_.emplace(*options.out);
      for (const Upload& upload : uploads) {
        out_->allow_replacing(upload);
      }
    }
    if (options.json) {
      reply_.emplace(agent::Limits().output_bytes, false);
    }
  }

  /// Returns the command's exit status.
  int receive_all(Client& client) {
    protocol::FrameReader frames;
    while (!status_) {
      const std::string piece = client.receive_piece();
      if (piece.empty()) {
        base::fail(ErrorKind::kSystem, "the agent's reply ended before the call did");
      }
      frames.feed(piece);
      while (const auto frame = frames.next()) {
        if (auto event = event_in(*frame)) {
          handle(*std::move(event));
        }
      }
    }
    if (reply_) {
      base::write_all(STDOUT_FILENO, reply_->json(2) + "\n", "stdout");
    }
    return *status_;
  }

 private:
  void handle(agent::Event event) {
    clear_status();
    std::visit(base::Overloaded{
                   [](const agent::Status& status) { show_status(status.line); },
                   [&](const guest::Stdout& out) { pass_on(STDOUT_FILENO, out.bytes); },
                   [&](const guest::Stderr& err) { pass_on(STDERR_FILENO, err.bytes); },
                   [&](const guest::Result& result) { keep(result); },
                   [&](const guest::File& file) { out_ ? out_->start_file(file) : void(); },
                   [&](const guest::Data& data) { out_ ? out_->append(data.bytes) : void(); },
                   [&](const agent::Outcome& outcome) { finish(outcome); },
               },
               event);
    if (reply_) {
      reply_->add(std::move(event));
    }
  }

  void pass_on(int fd, std::string_view bytes) const {
    if (!reply_) {
      base::write_all(fd, bytes, "the code's output");
    }
  }

  void keep(const guest::Result& result) {
    auto plot = plot_in(result);
    has_plots_ |= plot.has_value();
    if (plot && out_) {
      out_->add_plot(*std::move(plot));
    }
  }

  void finish(const agent::Outcome& outcome) {
    if (!reply_) {
      show_denials(outcome.denied, "--allow");
      if (outcome.timed_out) {
        show_message("--timeout gives the code more time");
      }
      if (has_plots_ && !out_) {
        show_message("the code drew a plot. --out DIR would save it");
      }
    }
    status_ = outcome.exit_code;
    if (out_) {
      const OutFolder::Report report = out_->finish(outcome.exit_code == 0 && !outcome.truncated);
      std::ranges::for_each(report.notes, show_message);
      status_ = report.is_complete ? outcome.exit_code : kOwnFailure;
    }
  }

  std::optional<OutFolder> out_;
  std::optional<RunReply> reply_;
  bool has_plots_ = false;
  std::optional<int> status_;
};

int run(const RunOptions& options) {
  base::Json request = request_json(options);
  const std::string code = frame_of(FrameType::kCode, read_code(options));
  std::vector<Upload> uploads = find_uploads(options.put, options.exclude);
  // It outlives the receiver, which then removes a file that is half written.
  std::optional<PostponedSignals> signals;
  Receiver receiver(options, uploads);

  Client client = connect_to_agent();
  if (options.from_snapshot) {
    request["from_snapshot"] = find_id(client, *options.from_snapshot, {kSnapshots});
  }
  const std::string opening = frame_of(FrameType::kRequest, base::to_json_text(request)) + code;
  client.start_stream("POST", "/v1/run/stream", kFramesType);

  // Never freed: its thread may wait for stdin, and a signal may come, until the process ends.
  static Sender* sender = new Sender{.client = std::move(client),
                                     .opening = opening,
                                     .uploads = std::move(uploads),
                                     .with_stdin = options.file != "-" && stdin_has_input()};
  if (options.out) {
    signals.emplace([] { sender->client.hang_up(); });
  }
  std::thread(&Sender::send_all, sender).detach();
  try {
    return receiver.receive_all(sender->client);
  } catch (const base::Error&) {
    if (sender->failed) {
      std::rethrow_exception(sender->failure);
    }
    throw;
  }
}

}  // namespace

void add_run(Command& mayfly) {
  Command& command = mayfly.command("run", "Run code in a VM of its own");
  command.examples({"mayfly run -c 'print(6 * 7)'",
                    "mayfly run report.py --put sales.csv --out results -- --year 2026",
                    "mayfly run sync.py --allow api.example.com --secret API_TOKEN@api.example.com",
                    "echo hello | mayfly run --lang shell -c 'tr a-z A-Z'"},
                   "Exits with the code's status, 124 on timeout, or 125 if mayfly itself failed.");
  command.action([options = RunOptions{command}](Format) { return run(options); });
}

}  // namespace mayfly::api::cli
