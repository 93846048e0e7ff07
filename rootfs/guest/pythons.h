// Hands out interpreters: first the warm one, which waits in the template, and then new ones.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

class Pythons {
 public:
  explicit Pythons(System& system) : system_(system) {}

  /// Returns once the warm one has imported the modules and waits for a job. An image that has no
  /// Python, and asks for no module, gets none. Unless `must`, it settles for what the image can
  /// do.
  void warm_up(const std::vector<std::string>& preload, bool must);

  /// Does what `python` would. See job_for.
  std::unique_ptr<Process> start(const Command& python, bool disk_may_have_changed);

  /// Returns once it is ready for a cell.
  std::unique_ptr<Process> start_session(std::map<std::string, std::string> env);

  /// The process id of the warm one while it waits, or zero.
  pid_t waiting();

 private:
  /// Returns the interpreter's complaint if it does not start.
  std::optional<std::string> start_warm(const std::vector<std::string>& preload);
  std::unique_ptr<Process> take_warm();

  System& system_;
  std::mutex mutex_;
  std::unique_ptr<Process> warm_;
  /// The image's Python is too old for our modules, so scripts run without them.
  bool is_plain_ = false;
};

}  // namespace mayfly::rootfs
