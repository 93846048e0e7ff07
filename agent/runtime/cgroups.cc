#include "agent/runtime/cgroups.h"

#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

constexpr const char* kTop = "/sys/fs/cgroup";
constexpr std::string_view kTreePrefix = "mayfly-agent-";
constexpr std::string_view kHowToDelegate =
    "Run the agent as a service with Delegate=yes, or under `systemd-run --user --scope -p "
    "Delegate=yes`";

constexpr std::uint64_t kPeriodMicroseconds = 100'000;
constexpr std::uint64_t kVmmBytes = 64 * base::kMiB;
constexpr std::uint64_t kMaxLeftoverBytes = 32 * base::kMiB;
constexpr std::size_t kMaxEmpty = 64;

std::string read_text(const Path& file) {
  return std::string(base::trim(base::read_file(file, base::kMiB)));
}

bool try_write(const Path& file, std::string_view text) {
  const base::Fd fd(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  return fd && ::write(fd.get(), text.data(), text.size()) >= 0;
}

void write_text(const Path& file, std::string_view text) {
  if (!try_write(file, text)) {
    base::fail_errno("cannot write \"{}\" to {}", text, file.string());
  }
}

void make_cgroup(const Path& path) {
  base::check(::mkdir(path.c_str(), 0755), "cannot make the cgroup {}", path.string());
}

Path own_cgroup() {
  struct statfs top{};
  std::istringstream lines(read_text("/proc/self/cgroup"));
  if (::statfs(kTop, &top) == 0 && top.f_type == CGROUP2_SUPER_MAGIC) {
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("0::/")) {
        return line == "0::/" ? kTop : kTop + line.substr(3);
      }
    }
  }
  base::fail(ErrorKind::kSystem, "{} is not cgroup version 2", kTop);
}

bool is_writable(const Path& path) { return ::access(path.c_str(), W_OK) == 0; }

/// Being able to write is not enough: root can write anywhere, and a user all over the tree that
/// their own systemd looks after.
bool is_delegated(const Path& cgroup) {
  const auto marked = [&](const char* name) {
    char value = 0;
    return ::getxattr(cgroup.c_str(), name, &value, 1) == 1 && value == '1';
  };
  return is_writable(cgroup) && (cgroup == kTop || !is_writable(cgroup.parent_path()) ||
                                 marked("user.delegate") || marked("trusted.delegate"));
}

/// Otherwise the io controller would share nothing out, and still cost each VM its accounting.
bool disks_have_weights() {
  const auto mentions = [](const Path& file, std::string_view word) {
    std::string text;
    std::getline(std::ifstream(file), text, '\0');
    return text.contains(word);
  };
  std::error_code ignored;
  return mentions(Path(kTop) / "io.cost.qos", "enable=1") ||
         std::ranges::any_of(
             std::filesystem::directory_iterator("/sys/block", ignored),
             [&](const Path& disk) { return mentions(disk / "queue/scheduler", "[bfq]"); });
}

/// Those that we want of the controllers that `file` lists.
std::string wanted_in(const Path& file) {
  std::string wanted;
  std::istringstream names(read_text(file));
  for (std::string name; names >> name;) {
    if (name == "cpu" || name == "memory" || name == "pids" ||
        (name == "io" && disks_have_weights())) {
      wanted += wanted.empty() ? name : " " + name;
    }
  }
  return wanted;
}

/// "+cpu +pids", say.
std::string each_with(char sign, const std::string& controllers) {
  std::string changes;
  std::istringstream names(controllers);
  for (std::string name; names >> name;) {
    changes += fmt::format("{}{} ", sign, name);
  }
  return changes;
}

/// The kernel refuses to remove a cgroup that is in use.
void remove_tree(const Path& tree) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(tree, ignored)) {
    ::rmdir(entry.path().c_str());
  }
  ::rmdir(tree.c_str());
}

void remove_abandoned_trees(const Path& parent) {
  for (const auto& entry : std::filesystem::directory_iterator(parent)) {
    if (entry.path().filename().string().starts_with(kTreePrefix)) {
      const base::Fd tree(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
      if (tree && ::flock(tree.get(), LOCK_EX | LOCK_NB) == 0) {
        remove_tree(entry);
      }
    }
  }
}

/// A limit is also noted in an attribute, which outlasts its controller.
std::string note_of(const char* limit) { return fmt::format("user.mayfly.{}", limit); }

/// No process can be started in a cgroup that hands controllers down. So the service takes them
/// away from the VMMs that outlive an agent, and the next agent gives them their limits back.
void restore_limits(const Path& tree, const std::string& controllers) {
  try_write(tree / "cgroup.subtree_control", each_with('+', controllers));
  std::error_code ignored;
  for (const Path& vm : std::filesystem::directory_iterator(tree, ignored)) {
    for (const char* limit : {"cpu.max", "memory.max", "pids.max"}) {
      std::array<char, 64> value;
      const ssize_t size =
          ::getxattr(vm.c_str(), note_of(limit).c_str(), value.data(), value.size());
      if (size > 0) {
        try_write(vm / limit, std::string_view(value.data(), size));
      }
    }
  }
}

/// Another agent may take a new tree for abandoned in the moment before it is locked.
std::pair<Path, base::Fd> make_locked_tree(const Path& parent) {
  while (true) {
    const Path path = parent / fmt::format("{}{}", kTreePrefix, base::random_hex(6));
    base::check(::mkdir(path.c_str(), 0700), "cannot make the cgroup {}", path.string());
    base::Fd tree(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!tree && errno != ENOENT) {
      base::fail_errno("cannot open {}", path.string());
    }
    if (tree && ::flock(tree.get(), LOCK_EX) == 0 && exists(path)) {
      ::fchmod(tree.get(), 0755);
      return {path, std::move(tree)};
    }
  }
}

}  // namespace

Cgroup::Cgroup(Path path) : path_(std::move(path)) {
  make_cgroup(path_);
  set("pids.max", std::to_string(kMaxThreads));
}

Cgroup::~Cgroup() { ::rmdir(path_.c_str()); }

void Cgroup::set(const char* name, std::string_view value) {
  const base::Fd file(::open((path_ / name).c_str(), O_WRONLY | O_CLOEXEC));
  if (file ? ::write(file.get(), value.data(), value.size()) < 0 : errno != ENOENT) {
    base::fail_errno("cannot set {} of {}", name, path_.string());
  }
  if (std::string_view(name).ends_with(".max")) {
    ::setxattr(path_.c_str(), note_of(name).c_str(), value.data(), value.size(), 0);
  }
}

void Cgroup::fit(std::uint32_t vcpus, std::uint64_t memory_bytes) {
  if (fitted_ != std::pair(vcpus, memory_bytes)) {
    // One CPU more serves the devices. A snapshot that is being written is a second copy of RAM.
    set("cpu.max", fmt::format("{} {}", (vcpus + 1) * kPeriodMicroseconds, kPeriodMicroseconds));
    set("memory.max", std::to_string(2 * memory_bytes + kVmmBytes));
    fitted_ = {vcpus, memory_bytes};
  }
}

void Cgroup::set_weight(unsigned weight) {
  if (std::exchange(weight_, weight) != weight) {
    for (const char* name : {"cpu.weight", "io.weight", "io.bfq.weight"}) {
      try_write(path_ / name, std::to_string(weight));
    }
  }
}

bool Cgroup::is_fit_for_reuse() const {
  const base::Fd file(::open((path_ / "memory.current").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 32> text;
  return !file || std::stoull(std::string(base::read_some(file.get(), text, "memory.current"))) <
                      kMaxLeftoverBytes;
}

CgroupTree::CgroupTree() {
  const Path own = own_cgroup();
  delegated_ = is_delegated(own) && read_text(own / "cgroup.procs") == std::to_string(::getpid());
  if (!delegated_ && (::geteuid() != 0 || !is_writable(kTop))) {
    base::fail(ErrorKind::kSystem, "the cgroup {} is not delegated to this process alone. {}",
               own.string(), kHowToDelegate);
  }
  const Path parent = delegated_ ? own : kTop;
  controllers_ = wanted_in(parent / (delegated_ ? "cgroup.controllers" : "cgroup.subtree_control"));
  if (controllers_.empty()) {
    base::fail(ErrorKind::kSystem, "{} offers no cpu, memory or pids controller. {}",
               parent.string(), kHowToDelegate);
  }

  remove_abandoned_trees(parent);
  std::tie(path_, folder_) = make_locked_tree(parent);
  try {
    if (delegated_) {
      // A cgroup that hands controllers down may hold no process itself.
      make_cgroup(path_ / "agent");
      write_text(path_ / "agent/cgroup.procs", "0");
      write_text(parent / "cgroup.subtree_control", each_with('+', controllers_));
      for (const Path& tree : std::filesystem::directory_iterator(parent)) {
        if (tree.filename().string().starts_with(kTreePrefix)) {
          restore_limits(tree, controllers_);
        }
      }
    }
    write_text(path_ / "cgroup.subtree_control", each_with('+', controllers_));
    give_back(take());
  } catch (...) {
    remove();
    throw;
  }
}

void CgroupTree::remove_abandoned() const { remove_abandoned_trees(path_.parent_path()); }

void CgroupTree::remove() {
  empty_.clear();
  if (delegated_) {
    try_write(path_ / "cgroup.subtree_control", each_with('-', controllers_));
    try_write(path_.parent_path() / "cgroup.subtree_control", each_with('-', controllers_));
    try_write(path_.parent_path() / "cgroup.procs", "0");
  }
  remove_tree(path_);
}

std::unique_ptr<Cgroup> CgroupTree::take() {
  if (empty_.empty()) {
    return std::make_unique<Cgroup>(path_ / fmt::format("vm-{}", ++made_));
  }
  auto cgroup = std::move(empty_.back());
  empty_.pop_back();
  return cgroup;
}

void CgroupTree::give_back(std::unique_ptr<Cgroup> cgroup) {
  if (empty_.size() < kMaxEmpty && cgroup->is_fit_for_reuse()) {
    cgroup->set_weight(Cgroup::kUsualWeight);
    cgroup->set_yielding(false);
    empty_.push_back(std::move(cgroup));
  }
}

std::uint64_t memory_limit_over(const CgroupTree* tree) try {
  std::uint64_t least = UINT64_MAX;
  Path cgroup = tree != nullptr ? tree->path() : own_cgroup();
  for (; cgroup.string().starts_with(kTop); cgroup = cgroup.parent_path()) {
    if (std::uint64_t limit = 0; std::ifstream(cgroup / "memory.max") >> limit) {
      least = std::min(least, limit);
    }
  }
  return least;
} catch (const base::Error&) {
  return UINT64_MAX;
}

}  // namespace mayfly::agent
