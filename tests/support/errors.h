// A matcher for calls that must throw base::Error.
#pragma once

#include <string>

#include <gmock/gmock.h>

#include "base/error.h"

namespace mayfly::tests {

/// EXPECT_THAT([] { ... }, fails_with(ErrorKind::kInvalid, "part of the message"));
inline auto fails_with(base::ErrorKind kind, const std::string& text) {
  return testing::Throws<base::Error>(
      testing::AllOf(testing::Property(&base::Error::kind, kind),
                     testing::Property(&base::Error::what, testing::HasSubstr(text))));
}

}  // namespace mayfly::tests
