#include "api/cli/out_folder.h"

#include <unistd.h>

#include "agent/base64.h"
#include "agent/sandboxes/reply_checker.h"
#include "api/cli/status_line.h"
#include "base/text.h"

namespace mayfly::api::cli {

std::optional<Plot> plot_in(const protocol::guest::Result& result) {
  for (const char* extension : {"png", "jpeg"}) {
    const auto image = result.formats.find(fmt::format("image/{}", extension));
    if (auto bytes =
            image == result.formats.end() ? std::nullopt : agent::from_base64(image->second)) {
      return Plot{extension, *std::move(bytes)};
    }
  }
  return std::nullopt;
}

OutFolder::OutFolder(agent::Path path) : path_(std::move(path)) {
  std::error_code error;
  create_directories(path_, error);
  if (error) {
    base::fail(base::ErrorKind::kInvalid, "cannot make the folder {}: {}", path_.string(),
               base::describe_errno(error.value()));
  }
  root_ = base::open_file(path_, O_RDONLY | O_DIRECTORY);
  base::check(::access(path_.c_str(), W_OK), "cannot write to {}", path_.string());
}

template <typename Step>
void OutFolder::attempt(Step step) {
  try {
    step();
  } catch (const base::Error& error) {
    show_message(error.what());
    complete_ = false;
    draft_.reset();
  }
}

void OutFolder::start_file(const protocol::guest::File& file) {
  attempt([&] { keep_draft(); });
  attempt([&] { open_draft(file); });
}

void OutFolder::append(std::string_view bytes) {
  if (draft_) {
    attempt([&] { draft_->append(bytes); });
  }
}

bool OutFolder::finish() {
  for (int number = 1; const Plot& plot : plots_) {
    std::string name;
    do {
      name = fmt::format("plot-{}.{}", number++, plot.extension);
    } while (names_.contains(name));
    start_file({.path = name});
    append(plot.bytes);
  }
  attempt([&] { keep_draft(); });
  return complete_;
}

void OutFolder::open_draft(const protocol::guest::File& file) {
  const agent::Path path = file.path;
  const std::string shown = base::printable(fmt::format("{}/{}", path_.string(), file.path));
  if (!agent::is_confined(file.path)) {
    base::fail(base::ErrorKind::kInvalid, "refusing to write {}", shown);
  }
  names_.insert(*path.begin());

  base::Fd folder = root_.duplicate();
  for (const agent::Path& name : path.parent_path()) {
    folder = enter_folder(folder, name, shown);
  }
  draft_.emplace(folder, path.filename(), shown, file.executable ? 0777 : 0666);
}

void OutFolder::keep_draft() {
  if (draft_) {
    draft_->keep();
    draft_.reset();
  }
}

}  // namespace mayfly::api::cli
