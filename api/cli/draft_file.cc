#include "api/cli/draft_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"

namespace mayfly::api::cli {

base::Fd enter_folder(const base::Fd& parent, const std::string& name, std::string_view shown) {
  if (::mkdirat(parent.get(), name.c_str(), 0777) < 0 && errno != EEXIST) {
    base::fail_errno("cannot write {}", shown);
  }
  return base::Fd(
      base::check(::openat(parent.get(), name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                  "cannot write {}", shown));
}

DraftFile::DraftFile(const base::Fd& folder, std::string name, std::string shown, mode_t mode)
    : folder_(folder.duplicate()),
      name_(std::move(name)),
      shown_(std::move(shown)),
      draft_name_(".mayfly-" + base::random_hex(6)),
      file_(base::check(::openat(folder_.get(), draft_name_.c_str(),
                                 O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode),
                        "cannot write {}", shown_)) {}

void DraftFile::append(std::string_view bytes) { base::write_all(file_.get(), bytes, shown_); }

// Some file systems have no modes, which is no reason to lose the file.
void DraftFile::set_mode(mode_t mode) { ::fchmod(file_.get(), mode); }

void DraftFile::keep() {
  base::check(::renameat(folder_.get(), draft_name_.c_str(), folder_.get(), name_.c_str()),
              "cannot write {}", shown_);
  file_ = {};
}

void DraftFile::drop() const {
  if (file_) {
    ::unlinkat(folder_.get(), draft_name_.c_str(), 0);
  }
}

}  // namespace mayfly::api::cli
