// Makes code an ordinary user, in a mount namespace where only some folders can be written.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "rootfs/guest/account.h"

namespace mayfly::rootfs {

/// Until run_as() or impose(), everything here leaves code as root.
class Confinement {
 public:
  using Variables = std::map<std::string, std::string>;

  /// The image's user. Only while the template is baked.
  void run_as(const Account& account);

  /// It lasts for good. The same folders may be given again. An image's own user is kept.
  void impose(const std::vector<std::string>& writable);

  bool in_force() const { return in_force_; }

  /// Adds the variables that describe the user, unless they are set.
  Variables with_user(Variables variables) const;

  /// Lets the user open a pipe or a terminal again, as `>/dev/stderr` does.
  void hand_over(const base::Fd& stream) const;

  /// For a child between fork and exec, so it does not allocate. Sets errno if it fails.
  [[nodiscard]] bool enter() const;

  /// Does `work` with the user's rights and view of the files. Passes on what it throws.
  void as_user(const std::function<void()>& work) const;

 private:
  /// Null for root.
  const Account* account() const;

  std::mutex imposing_;
  std::atomic<bool> in_force_ = false;
  std::vector<std::string> writable_;
  Variables variables_;
  std::optional<Account> image_user_;
  Account confined_user_;
  base::Fd namespace_;
};

}  // namespace mayfly::rootfs
