// A cgroup for each VMM, in a tree that the agent makes and removes. Version 2 only.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "base/fd.h"

namespace mayfly::agent {

/// An empty cgroup, or one VMM's. A limit whose controller the tree lacks is left out.
class Cgroup {
 public:
  static constexpr unsigned kMaxThreads = 256;
  static constexpr unsigned kUsualWeight = 100;

  explicit Cgroup(Path path);
  Cgroup(const Cgroup&) = delete;
  ~Cgroup();

  /// For base::Command::cgroup.
  base::Fd open() const { return base::open_file(path_, O_PATH); }

  /// Allows what a VM of this size can need, and no more.
  void fit(std::uint32_t vcpus, std::uint64_t memory_bytes);

  /// Whether everything else gets the CPU first. A process's priority counts only in its cgroup.
  void set_yielding(bool yielding) { set("cpu.weight", yielding ? "1" : "100"); }

  /// Its part of the CPUs and the disks while they are contended. It does not throw.
  void set_weight(unsigned weight);

  /// Files that a VMM read or wrote stay on its cgroup's account, and would crowd the next one.
  bool is_fit_for_reuse() const;

 private:
  void set(const char* name, std::string_view value);

  Path path_;
  std::pair<std::uint32_t, std::uint64_t> fitted_;
  unsigned weight_ = kUsualWeight;
};

/// The tree goes in the agent's own cgroup if that was delegated to it alone, and otherwise, for
/// root, at the top. No setting of any other cgroup is changed.
class CgroupTree {
 public:
  /// Removes the trees of agents that were killed. Throws, saying why, if it can have none.
  CgroupTree();
  CgroupTree(const CgroupTree&) = delete;
  ~CgroupTree() { remove(); }

  /// Those of cpu, io, memory and pids that the tree has, with spaces between.
  const std::string& controllers() const { return controllers_; }

  const Path& path() const { return path_; }

  /// Each must be gone, or given back, before the tree goes.
  std::unique_ptr<Cgroup> take();

  /// Making and removing cgroups takes global locks, so empty ones are kept.
  void give_back(std::unique_ptr<Cgroup> cgroup);

  /// What is empty by now of the trees of agents that were killed.
  void remove_abandoned() const;

 private:
  void remove();

  Path path_;
  /// Locked for as long as the agent lives.
  base::Fd folder_;
  std::string controllers_;
  bool delegated_ = false;
  std::uint64_t made_ = 0;
  std::vector<std::unique_ptr<Cgroup>> empty_;
};

/// The lowest memory.max over the tree, or without one over this process, as in a container.
std::uint64_t memory_limit_over(const CgroupTree* tree);

}  // namespace mayfly::agent
