#include "agent/hosting/server_data.h"

#include "agent/guest/buffered_input.h"
#include "agent/hosting/process_streams.h"
#include "agent/sandbox/fields.h"

namespace mayfly::agent::hosting {
namespace {

/// Sandboxes keep these files for good, so a later release has to go on reading them.
///
/// - v1/list is a script that prints the names in the writable folders. "$@" are tests for find.
/// - v1/installed is what it printed before the first start.
/// - v1/copied names the data that came from another sandbox, which is older than `installed`.
constexpr std::string_view kNoteInstalled = R"sh(mkdir v1
cd v1
cat >list
: >copied
sh list >names
sort -u names >installed)sh";

constexpr std::string_view kPackData = R"sh(cd v1
sh list >names
sort -u names >present
sh list -newer installed >names
comm -13 installed present >>names
comm -12 copied present >>names
sort -u names >sorted
mv sorted copied
echo "$PWD/copied" | cat copied - >names
TAR_OPTIONS=--verbatim-files-from tar -cf - --no-recursion -T names)sh";

constexpr std::string_view kUnpackData = "tar -xpf - -C /";

struct ScriptRun {
  std::string_view script;
  /// What has gone wrong with the server if it fails.
  std::string failure;
  Input* input = nullptr;
  StdinPipe* output = nullptr;
};

Task<> take_script_event(StdinPipe* pipe, StderrTail* tail, int* exit_code, Event event) {
  if (auto* out = std::get_if<protocol::guest::Stdout>(&event); out != nullptr && pipe != nullptr) {
    co_await pipe->queue.until_room();
    pipe->queue.offer(Frame::kMessage, std::move(out->bytes));
  } else if (const auto* err = std::get_if<protocol::guest::Stderr>(&event)) {
    tail->append(err->bytes);
  } else if (const auto* outcome = std::get_if<Outcome>(&event)) {
    *exit_code = outcome->exit_code;
  }
}

Task<> run_script(SessionContext& context, const SandboxHandle& sandbox, ScriptRun run) {
  // The server's own variables must not change which tools run, or how they sort.
  protocol::guest::Exec exec{.command = fmt::format("set -e\n{}", run.script),
                             .folder = kListsFolder,
                             .env = {{"LC_ALL", "C"}, {"PATH", "/usr/local/bin:/usr/bin:/bin"}},
                             .timeout = context.config().limits.max_timeout};
  StderrTail tail;
  int exit_code = 0;
  const Output output = std::bind_front(take_script_event, run.output, &tail, &exit_code);
  BufferedInput closed;
  Input& input = run.input != nullptr ? *run.input : closed;
  co_await sandbox.exec(std::move(exec), input, output);
  if (exit_code != 0) {
    base::fail(base::ErrorKind::kGuestFailed, "{}",
               tail.explain(fmt::format("{}: a step exited with {}", run.failure, exit_code), {}));
  }
}

Task<> pack(Task<> run, Outbox& queue) {
  co_await std::move(run);
  queue.close();
}

/// tar may stop reading before the end, and the packing must not wait for it then.
Task<> unpack(Task<> run, Outbox& queue) {
  co_await std::move(run);
  queue.close();
  while (!queue.is_empty()) {
    queue.pop();
  }
}

/// As a pattern of find's that matches nothing else.
std::string as_pattern(std::string_view path) {
  std::string pattern;
  for (const char each : path) {
    pattern += std::string_view("*?[\\").contains(each) ? "\\" : "";
    pattern += each;
  }
  return pattern;
}

/// Shared folders have their originals elsewhere, and the others hold nothing worth keeping.
std::string listing_script(const std::vector<std::string>& writable,
                           const std::vector<Share>& shares) {
  std::vector<std::string> left_out = {"-name",    "__pycache__", "-o",    "-path",
                                       "/dev/shm", "-o",          "-path", kListsFolder};
  for (const Share& share : shares) {
    left_out.insert(left_out.end(), {"-o", "-path", as_pattern(share.path)});
  }
  return fmt::format(R"sh(for folder in {}; do
  find "$(realpath "$folder")" -xdev \( {} \) -prune -o ! -type s "$@" -print || exit
done
)sh",
                     shell_line(writable), shell_line(left_out));
}

}  // namespace

Task<> note_installed_files(SessionContext& context, const SandboxHandle& sandbox) {
  const std::string script = listing_script(
      sandbox.record().config.writable.value_or(std::vector<std::string>()), context.spec().shares);
  BufferedInput input(script);
  ScriptRun run{kNoteInstalled, "could not be set up", &input};
  co_await run_script(context, sandbox, std::move(run));
}

Task<> copy_server_data(SessionContext& context, const SandboxHandle& source,
                        const SandboxHandle& target) {
  const std::string failure = fmt::format(
      "still has its data in the sandbox {}, from which it could not be copied", source.id());
  StdinPipe pipe;
  Task<> packing = run_script(context, source, {kPackData, failure, nullptr, &pipe});
  Task<> unpacking = run_script(context, target, {kUnpackData, failure, &pipe});
  co_await both(pack(std::move(packing), pipe.queue), unpack(std::move(unpacking), pipe.queue));
}

Task<> end_server_processes(SessionContext& context, const SandboxHandle& sandbox, bool gently) {
  // kill fails if it finds nobody.
  ScriptRun run{gently ? "kill -TERM -1 || :; sleep 2; kill -KILL -1 || :" : "kill -KILL -1 || :",
                "could not be stopped"};
  co_await run_script(context, sandbox, std::move(run));
}

}  // namespace mayfly::agent::hosting
