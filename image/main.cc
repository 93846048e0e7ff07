// mayfly-image REF OUT [DISK_BYTES] turns a container image into an ext4 disk. It prints the
// image's settings and digests as JSON, or fails with the cause on the last line of stderr.

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/file.h"
#include "base/random.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "image/convert.h"
#include "image/path.h"

namespace mayfly::image {
namespace {

namespace fs = std::filesystem;

int report_failure(const std::exception& error) {
  std::string cause = base::printable(error.what(), 4096);
  std::ranges::replace(cause, '\n', ' ');
  std::fprintf(stderr, "mayfly-image: %s\n", cause.c_str());
  return 1;
}

std::uint64_t parse_disk_bytes(std::string_view text) {
  std::uint64_t bytes = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), bytes);
  if (error != std::errc() || end != text.end() || bytes == 0 || bytes > kMaxDiskBytes) {
    base::fail(base::ErrorKind::kInvalid, "the disk's size must be from 1 to {} bytes, not {}",
               kMaxDiskBytes, in_quotes(text));
  }
  return bytes;
}

Conversion parse_arguments(std::span<char*> arguments) {
  if (arguments.size() < 3 || arguments.size() > 4) {
    base::fail(base::ErrorKind::kInvalid, "usage: mayfly-image REF OUT [DISK_BYTES]");
  }
  const fs::path out = fs::absolute(arguments[2]);
  if (const auto status = fs::symlink_status(out); fs::exists(status) && !is_regular_file(status)) {
    base::fail(base::ErrorKind::kInvalid, "{} is there already, and is not a file", out.string());
  }
  return {.reference = arguments[1],
          .scratch = out.parent_path() / (".mayfly-image-" + base::random_hex(6)),
          .out = out,
          .disk_bytes =
              arguments.size() == 4 ? std::optional(parse_disk_bytes(arguments[3])) : std::nullopt};
}

int work(const Conversion& conversion) {
  try {
    const Manifest manifest = convert(
        conversion, [](const std::string& step) { std::fprintf(stderr, "%s\n", step.c_str()); });
    base::write_all(STDOUT_FILENO, summary_of(manifest) + "\n", "the result");
    return 0;
  } catch (const std::exception& error) {
    return report_failure(error);
  }
}

/// A child does the work, so that someone is left to tidy up after a signal, a crash in a parser or
/// the kernel's running out of memory.
int supervise(const Conversion& conversion) {
  sigset_t awaited;
  sigset_t before;
  ::sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGTERM}) {
    ::sigaddset(&awaited, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  ::sigprocmask(SIG_BLOCK, &awaited, &before);

  base::check(::mkdir(conversion.scratch.c_str(), 0700), "cannot write beside {}", conversion.out);
  int status = -1;
  const base::ScopeExit tidy([&] {
    // skopeo dies just after the child, and may make one more file.
    std::error_code error;
    for (int tries = 0; tries == 0 || (error && tries < 10); ++tries) {
      fs::remove_all(conversion.scratch, error);
    }
    if (status != 0) {
      ::unlink(conversion.out.c_str());
    }
  });

  const pid_t parent = ::getpid();
  const pid_t child = base::check(::fork(), "cannot start a process");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    ::_exit(::getppid() == parent ? work(conversion) : 1);
  }
  int stopped_by = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    if (const int number = ::sigwaitinfo(&awaited, nullptr); number > 0 && number != SIGCHLD) {
      stopped_by = number;
      ::kill(child, SIGKILL);
    }
  }
  if (WIFSIGNALED(status)) {
    base::fail(base::ErrorKind::kSystem, "stopped by a signal: {}",
               ::strsignal(stopped_by != 0 ? stopped_by : WTERMSIG(status)));
  }
  return status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace mayfly::image

int main(int count, char** arguments) {
  try {
    return mayfly::image::supervise(mayfly::image::parse_arguments(std::span(arguments, count)));
  } catch (const std::exception& error) {
    return mayfly::image::report_failure(error);
  }
}
