// Hands out interpreters: first the warm one, which waits in the template, and then new ones.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

class Pythons {
 public:
  explicit Pythons(System& system) : system_(system) {}

  /// Returns once the warm one has imported the modules and waits for a job. An image that has no
  /// Python, and asks for no module, gets none.
  void warm_up(const std::vector<std::string>& preload);

  /// Does what `python` would. See job_for.
  std::unique_ptr<Process> start(const Command& python, bool disk_may_have_changed);

  /// Returns once it is ready for a cell.
  std::unique_ptr<Process> start_session(const std::map<std::string, std::string>& env);

 private:
  std::unique_ptr<Process> take_warm();

  System& system_;
  std::mutex mutex_;
  std::unique_ptr<Process> warm_;
};

}  // namespace mayfly::rootfs
