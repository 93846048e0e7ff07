// Reads the parts of HTTP messages from bytes, and writes them out again.
#pragma once

#include "agent/gateway/filters/filter.h"

namespace mayfly::agent::gateway {

/// Takes from the front of `bytes` until it has the head or some of the body. Unless it
/// `joins_chunks`, that is one chunk at most. Refuses a malformed message.
Part read_part(Parser& parser, std::string_view& bytes, bool joins_chunks);

/// Whether only the end of the connection can end this reply's body.
bool ends_with_connection(const Head& reply);

/// Throws kSystem, which the guest sees as a 502.
[[noreturn]] void fail_unsearchable_reply(const base::Error& why);

std::string head_text(const Head& head);

/// Writes messages afresh, so that their reader cannot disagree with the filters on what they say.
class PartWriter {
 public:
  /// Moves the part's body. A reply to HEAD, for one, may state a framing and yet have no body.
  void write(Part& part, std::string& out, bool has_body = true);

 private:
  bool is_chunked_ = false;
};

}  // namespace mayfly::agent::gateway
