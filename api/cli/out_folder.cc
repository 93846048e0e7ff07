#include "api/cli/out_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/sandboxes/reply_checker.h"
#include "api/cli/status_line.h"
#include "api/http/base64.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

namespace mayfly::api::cli {

std::optional<Plot> plot_in(const protocol::guest::Result& result) {
  for (const char* extension : {"png", "jpeg"}) {
    const auto image = result.formats.find(fmt::format("image/{}", extension));
    if (auto bytes =
            image == result.formats.end() ? std::nullopt : http::from_base64(image->second)) {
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

OutFolder::~OutFolder() { drop_draft(); }

template <typename Step>
void OutFolder::attempt(Step step) {
  try {
    step();
  } catch (const base::Error& error) {
    show_message(error.what());
    complete_ = false;
    drop_draft();
  }
}

void OutFolder::start_file(const protocol::guest::File& file) {
  attempt([&] { keep_draft(); });
  attempt([&] { open_draft(file); });
}

void OutFolder::append(std::string_view bytes) {
  if (draft_) {
    attempt([&] { base::write_all(draft_.get(), bytes, shown_name_); });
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
  current_ = file.path;
  shown_name_ = base::printable(fmt::format("{}/{}", path_.string(), file.path));
  if (!agent::is_confined(file.path)) {
    base::fail(base::ErrorKind::kInvalid, "refusing to write {}", shown_name_);
  }
  names_.insert(*current_.begin());

  // One step at a time, so that a link already in the folder leads nowhere.
  current_folder_ = root_.duplicate();
  for (const agent::Path& name : current_.parent_path()) {
    ::mkdirat(current_folder_.get(), name.c_str(), 0777);
    current_folder_ = base::Fd(base::check(
        ::openat(current_folder_.get(), name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
        "cannot write {}", shown_name_));
  }
  draft_name_ = ".mayfly-" + base::random_hex(6);
  draft_ = base::Fd(
      base::check(::openat(current_folder_.get(), draft_name_.c_str(),
                           O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file.executable ? 0777 : 0666),
                  "cannot write {}", shown_name_));
}

void OutFolder::keep_draft() {
  if (draft_) {
    const int folder = current_folder_.get();
    base::check(::renameat(folder, draft_name_.c_str(), folder, current_.filename().c_str()),
                "cannot write {}", shown_name_);
    draft_ = {};
  }
}

void OutFolder::drop_draft() {
  if (std::exchange(draft_, {})) {
    ::unlinkat(current_folder_.get(), draft_name_.c_str(), 0);
  }
}

}  // namespace mayfly::api::cli
