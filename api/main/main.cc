// The `mayfly` program: every command, in the order of --help.

#include <fcntl.h>
#include <unistd.h>

#include "api/cli/bench/bench.h"
#include "api/cli/commands.h"
#include "api/cli/mcp/options.h"
#include "api/cli/output.h"
#include "api/main/serve.h"
#include "base/version.h"

namespace mayfly::api::cli {
namespace {

int dispatch(std::span<char*> argv) {
  Command mayfly("mayfly", "One throwaway microVM for every tool call",
                 "mayfly " + std::string(base::version()));
  for (const auto add : {add_run,
                         add_create,
                         add_list,
                         add_exec_and_shell,
                         add_copy,
                         add_logs,
                         add_top_and_metrics,
                         add_egress,
                         add_preview,
                         add_lifecycle,
                         add_snapshot,
                         add_fork,
                         add_templates,
                         add_mcp,
                         add_keys,
                         add_audit,
                         add_hosts_and_drain,
                         add_serve,
                         add_stop,
                         add_doctor,
                         add_df,
                         add_prune,
                         add_export_kernel,
                         add_bench}) {
    add(mayfly);
  }
  if (argv.size() > 1 && argv[1] == std::string_view("complete-words")) {
    mayfly.complete(argv.subspan(2));
    return 0;
  }
  return mayfly.run(argv);
}

/// If one of them is closed, the first file that we open would be taken for it.
void fill_standard_descriptors() {
  int fd = 0;
  while ((fd = ::open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO) {
  }
  ::close(fd);
}

}  // namespace
}  // namespace mayfly::api::cli

int main(int argc, char** argv) {
  namespace cli = mayfly::api::cli;
  cli::fill_standard_descriptors();
  try {
    return cli::dispatch(std::span(argv, argc));
  } catch (const std::exception& error) {
    cli::show_message(error.what());
    return cli::kOwnFailure;
  }
}
