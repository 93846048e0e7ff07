#include "agent/store/file_jobs.h"

#include <unistd.h>

#include <vector>

#include "agent/async/worker.h"
#include "base/error.h"
#include "base/file.h"
#include "base/scope_exit.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

void copy_with_holes(const Path& from, const Path& to) {
  const base::Fd source = base::open_file(from);
  const base::Fd target = base::open_file(to, O_WRONLY | O_CREAT | O_EXCL);
  std::vector<std::byte> buffer(base::kMiB);
  off_t at = 0;
  while ((at = ::lseek(source.get(), at, SEEK_DATA)) >= 0) {
    const off_t hole =
        base::check(::lseek(source.get(), at, SEEK_HOLE), "cannot read {}", from.string());
    const auto bytes = std::span(buffer).first(std::min<std::size_t>(hole - at, buffer.size()));
    base::read_at(source, at, bytes, from.string());
    base::write_at(target, at, bytes, to.string());
    at += static_cast<off_t>(bytes.size());
  }
  if (errno != ENXIO) {
    base::fail_errno("cannot read {}", from.string());
  }
  const auto size = static_cast<off_t>(base::file_size(source, from.string()));
  base::check(::ftruncate(target.get(), size), "cannot write {}", to.string());
}

void sync(const Path& path) {
  base::check(::fsync(base::open_file(path).get()), "cannot sync {}", path.string());
}

void link_or_copy_now(const Path& source, const Path& target) {
  if (exists(target)) {
    return;
  }
  const Path draft = target.string() + ".draft";
  const base::ScopeExit tidy([&] { ::unlink(draft.c_str()); });
  ::unlink(draft.c_str());
  if (::link(source.c_str(), draft.c_str()) < 0) {
    copy_with_holes(source, draft);
  }
  sync(draft);
  rename(draft, target);
  sync(target.parent_path());
}

}  // namespace

Task<> link_or_copy(Path source, Path target) {
  Worker worker;
  const auto job = [&] { link_or_copy_now(source, target); };
  co_await worker.run(job);
}

}  // namespace mayfly::agent
