// The save that a VMM makes by itself before it ends, when its agent has died and no other has
// come.
//
// A jailed VMM can make no file, so it is given empty ones when it starts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/runtime/vm_source.h"
#include "agent/store/layer_stack.h"
#include "base/time.h"
#include "protocol/control.h"

namespace mayfly::agent {

/// More than could be missing from the record of a VMM that tells the truth.
inline constexpr std::uint64_t kMaxUnrecordedSaves = 32;

/// One part of a run's save of that number.
FileRef file_of_run(Files& files, const std::string& tenant, const std::string& run,
                    std::uint64_t save, const char* part);

class FinalSave {
 public:
  /// Claims the files, which need not exist.
  FinalSave(Files& files, std::string tenant, std::string run)
      : files_(files),
        tenant_(std::move(tenant)),
        run_(std::move(run)),
        state_(claim(kStateFile)),
        memory_(claim(kMemoryFile)),
        receipt_(claim("receipt")) {}

  void create_files(protocol::control::Outlive& outlive) const;

  struct Made {
    LayerStack stack;
    std::uint64_t saves = 0;
    base::WallTime at;
  };

  /// Once the VMM has gone: what it saved, if it did, on top of the `saves` that are on record as
  /// `stack`. Throws kCorrupt if that cannot be used.
  std::optional<Made> find(LayerStack stack, std::uint64_t saves) const;

 private:
  FileRef claim(const char* part) const;

  Files& files_;
  std::string tenant_;
  std::string run_;
  FileRef state_;
  FileRef memory_;
  FileRef receipt_;
};

}  // namespace mayfly::agent
