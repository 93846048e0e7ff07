// What a guest says about a server that it has parked: whether each fork of it would have random
// numbers of its own. The answer is a Result with one of these keys, before the Exit.
//
// The guest in an old snapshot sends no answer, which has to be taken as a no.
#pragma once

namespace mayfly::protocol::guest {

/// Its value is empty.
inline constexpr const char* kForkable = "forkable";

/// Its value is the reason, such as "node drew random numbers as it started".
inline constexpr const char* kNotForkable = "not_forkable";

}  // namespace mayfly::protocol::guest
