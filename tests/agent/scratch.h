// A folder for one test, removed after it.
#pragma once

#include <gtest/gtest.h>

#include "agent/store/folders.h"
#include "base/random.h"

namespace mayfly::agent {

inline DraftFolder scratch_folder() {
  return DraftFolder(Path(testing::TempDir()) / base::random_hex(8));
}

}  // namespace mayfly::agent
