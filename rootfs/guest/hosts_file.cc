#include "rootfs/guest/hosts_file.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "protocol/link.h"

namespace mayfly::rootfs {
namespace {

constexpr std::string_view kOwnLineEnd = "\t# this sandbox\n";
constexpr std::size_t kMaxHostsBytes = 16 * base::kMiB;

/// Empty if the image needs no help.
std::string& hosts_path() {
  static std::string path;
  return path;
}

/// Outside a comment.
bool file_has_word(const std::string& path, std::string_view wanted) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string word; words >> word;) {
      if (word == wanted) {
        return true;
      }
    }
  }
  return false;
}

/// In place, so that it works on a full disk.
void replace_own_line(const std::string& path, std::string_view name) {
  // A confined user may own the folder, and may have put a link or a pipe in the file's place.
  const base::Fd file = base::open_file(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  std::string text = base::read_all(file.get(), kMaxHostsBytes, path);
  const std::string line = fmt::format("{}\t{}{}", protocol::kGuestAddress, name, kOwnLineEnd);
  if (text.contains(line)) {
    return;
  }
  if (const std::size_t end = text.find(kOwnLineEnd); end != text.npos) {
    const std::size_t start = text.rfind('\n', end) + 1;
    text.replace(start, end + kOwnLineEnd.size() - start, line);
  } else {
    text += text.empty() || text.ends_with('\n') ? line : "\n" + line;
  }
  base::write_at(file, 0, base::bytes_in(text), path);
  base::check(::ftruncate(file.get(), static_cast<off_t>(text.size())), "cannot write {}", path);
}

}  // namespace

void prepare_hosts_file(const std::string& etc) {
  const std::string path = etc + "/hosts";
  std::error_code ignored;
  if (std::filesystem::is_symlink(path, ignored)) {
    const std::filesystem::path target = std::filesystem::canonical(path, ignored);
    std::filesystem::remove(path, ignored);
    std::filesystem::copy_file(target, path, ignored);
  }
  if (!file_has_word(path, "localhost")) {
    const bool has_text = std::ifstream(path).peek() != EOF;
    std::ofstream(path, std::ios::app)
        << (has_text ? "\n" : "") << "127.0.0.1 localhost\n::1 localhost\n";
  }
  // Some images list the module without having it. This is where Debian keeps it.
  const bool resolves_itself =
      file_has_word(etc + "/nsswitch.conf", "myhostname") &&
      std::filesystem::exists(etc + "/../usr/lib/x86_64-linux-gnu/libnss_myhostname.so.2", ignored);
  hosts_path() = resolves_itself ? "" : path;
}

void name_in_hosts_file(std::string_view name) {
  try {
    if (!hosts_path().empty() && !name.empty()) {
      replace_own_line(hosts_path(), name);
    }
  } catch (const base::Error& error) {
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
}

}  // namespace mayfly::rootfs
