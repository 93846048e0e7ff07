#include "api/cli/copy.h"

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "base/error.h"

namespace mayfly::api::cli {

std::string name_in_folder(const std::string& source) {
  const agent::Path path = source;
  const agent::Path name = path.has_filename() ? path.filename() : path.parent_path().filename();
  return name == "." || name == ".." ? "" : name;
}

int copy(const std::string& from, const std::string& to) {
  const Place source = read_place(from);
  const Place target = read_place(to);
  if (source.sandbox.has_value() == target.sandbox.has_value()) {
    base::fail(base::ErrorKind::kInvalid,
               "exactly one of the two must be ID:PATH. Write a local name that has a colon as "
               "./NAME");
  }
  SandboxFiles files(connect_to_agent(), source.sandbox ? *source.sandbox : *target.sandbox);
  if (source.sandbox) {
    return copy_out(files, source.path, target.path) ? 0 : kOwnFailure;
  }
  copy_in(files, source.path, target.path);
  return 0;
}

}  // namespace mayfly::api::cli
