#include "agent/templates/recipes.h"

#include <poll.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "agent/net/stream.h"
#include "agent/store/file_jobs.h"
#include "agent/templates/pruning.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

std::string label_of(const Recipe& recipe) {
  if (recipe.variant.empty()) {
    return recipe.folder;
  }
  if (recipe.folder == image_recipe(recipe.variant).folder) {
    return "image-" + recipe.variant;
  }
  // In the cache, a dot begins the mark of an unfinished entry.
  std::string label = recipe.folder + "-" + recipe.variant;
  std::ranges::replace(label, '.', '-');
  return label;
}

Path prebuilt_folder(const Recipe& recipe) {
  return install_folder() / "lib/mayfly" / label_of(recipe);
}

Task<> report_lines(Stream output, const Progress& progress) {
  std::string pending;
  while (true) {
    const std::string_view bytes = co_await output.read();
    if (bytes.empty()) {
      break;
    }
    pending += bytes;
    for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos;) {
      co_await progress(base::printable(pending.substr(0, end)));
      pending.erase(0, end + 1);
    }
  }
}

Task<> run_recipe(const Recipe& recipe, const Path& out, const base::Fd& lock,
                  const Progress& progress) {
  const Path log_file = cache_folder() / (label_of(recipe) + ".log");
  const base::Fd log = base::open_file(log_file, O_WRONLY | O_CREAT | O_TRUNC);
  base::Pipe output = base::make_pipe();

  // The recipe holds the lock too, so that nobody reuses its folder while it outlives us.
  base::Command command{.argv = {share_folder() / recipe.folder / "build", recipe.variant, out},
                        .descriptors = {-1, output.writer.get(), log.get(), lock.get()},
                        .death_signal = SIGTERM};
  std::erase(command.argv, "");
  base::Process process(command);
  // A recipe that is abandoned gets time to undo its mounts before it is killed.
  const base::ScopeExit stop([&] {
    process.signal(SIGTERM);
    pollfd ended{.fd = process.ended().get(), .events = POLLIN};
    ::poll(&ended, 1, std::chrono::milliseconds(20s).count());
  });
  output.writer = {};

  co_await report_lines(Stream(std::move(output.reader)), progress);
  const int status = co_await exit_status(process);
  if (status != 0) {
    const std::string text = base::read_file(log_file, base::kGiB);
    base::fail(base::ErrorKind::kSystem, "cannot build {}. The end of {}:\n{}", label_of(recipe),
               log_file.string(), base::printable(base::last_lines(text, 5), 2000));
  }
}

/// Without this, a power cut could leave an entry whose files are empty.
void sync_files(const Path& folder) {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string file = entry.path();
    base::check(::fsync(base::open_file(file).get()), "cannot sync {}", file);
  }
}

/// What a recipe may build for a VM to run. Each has a file NAME.checksum beside it.
constexpr std::array kCheckedOutputs = {"image", "vmlinux"};

Path checksum_path(const Path& file) { return file.string() + ".checksum"; }

/// Records the checksums that are missing, as they are after a build, and compares the others.
Task<bool> is_intact(Path folder) {
  if (!exists(folder / "id")) {
    co_return false;
  }
  for (const char* name : kCheckedOutputs) {
    const Path file = folder / name;
    if (!exists(file)) {
      continue;
    }
    const std::uint64_t found = co_await compute_checksum(file, file_size(file));
    if (!exists(checksum_path(file))) {
      base::replace_file(checksum_path(file), fmt::format("{:016x}\n", found), 0644);
    } else if (const std::uint64_t recorded = recorded_checksum(file);
               found != 0 && recorded != 0 && recorded != found) {
      co_return false;
    }
  }
  co_return true;
}

}  // namespace

std::uint64_t recorded_checksum(const Path& file) {
  return std::strtoull(base::read_file(checksum_path(file), base::kPageSize).c_str(), nullptr, 16);
}

bool is_prebuilt(const Recipe& recipe) { return exists(prebuilt_folder(recipe) / "id"); }

/// The inputs are our own files, so the hash need not resist an attacker. SHA-256 of the VMM would
/// add a noticeable time to each start in the emulated host.
std::string cache_name(std::string_view label, const std::vector<std::string>& inputs) {
  const auto hash = [](std::string_view bytes) {
    return fmt::format("{:016x}", XXH64(bytes.data(), bytes.size(), 0));
  };
  std::string hashes;
  for (const std::string& input : inputs) {
    hashes += hash(input);
  }
  return fmt::format("{}-{}", label, hash(hashes));
}

Path output_of(const Recipe& recipe) {
  const std::set<Path> sorted(std::filesystem::directory_iterator(share_folder() / recipe.folder),
                              {});
  std::vector<std::string> inputs;
  for (const Path& file : sorted) {
    if (is_regular_file(file)) {
      inputs.insert(inputs.end(), {file.filename(), base::read_file(file, base::kGiB)});
    }
  }
  // An upgrade may bring a kernel from newer sources with the same recipe.
  if (is_prebuilt(recipe)) {
    inputs.push_back(base::read_file(prebuilt_folder(recipe) / "id", base::kGiB));
  }
  return cache_folder() / cache_name(label_of(recipe), inputs);
}

Task<Path> build(Recipe recipe, Progress progress) {
  const Path output = output_of(recipe);
  // An image is built in a user namespace, whose users have to be able to reach it.
  create_directories(cache_folder());
  join_cache_users();
  mark_used(output);
  bool is_ready = co_await is_intact(output);
  if (is_ready) {
    co_return output;
  }
  if (exists(output / "id")) {
    co_await progress(fmt::format("{} is damaged, and will be built again", output.string()));
  }
  const Path stem = cache_folder() / label_of(recipe);
  const base::Fd lock = base::open_file(stem.string() + ".lock", O_RDONLY | O_CREAT);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
    co_await progress("waiting for another process that is building " + label_of(recipe));
    while (::flock(lock.get(), LOCK_EX | LOCK_NB) < 0) {
      co_await sleep_for(250ms);
    }
  }

  is_ready = co_await is_intact(output);
  if (!is_ready) {
    const DraftFolder draft(stem.string() + ".draft");
    if (is_prebuilt(recipe)) {
      // The emulated host sees the cache, and nothing of the installation's lib folder.
      copy(prebuilt_folder(recipe), draft.path());
    } else {
      co_await run_recipe(recipe, draft.path(), lock, progress);
      base::replace_file(draft.path() / "id", base::random_hex(16), 0644);
    }
    co_await is_intact(draft.path());
    sync_files(draft.path());
    remove_all(output);
    rename(draft.path(), output);
  }
  co_return output;
}

}  // namespace mayfly::agent
