// Checks a snapshot's files against their checksums, for the front doors that have no agent to do
// so.
//
// Each VM is a new process, and reading all of its memory would cost more than the restore. So a
// file that has passed is marked with an extended attribute, which holds until the file changes or
// the host reboots. A file that cannot be marked is read every time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace mayfly::vmm {

class Verifier {
 public:
  /// Reads /proc, so it comes before the jail.
  static Verifier for_this_boot();

  // Both throw kCorrupt.
  void verify_layer(const base::Fd& layer, std::string_view what) const;
  void verify_image(const base::Fd& image, const base::Fd& oldest_layer,
                    std::string_view what) const;

  /// For a layer whose checksum this process has just computed.
  void trust(const base::Fd& layer, std::string_view what) const;

 private:
  void verify(const base::Fd& file, std::uint64_t size, std::uint64_t checksum,
              std::string_view what) const;
  std::string mark_for(const base::Fd& file, std::uint64_t checksum, std::string_view what) const;

  /// If it is empty, no mark is believed.
  std::string boot_id_;
};

}  // namespace mayfly::vmm
