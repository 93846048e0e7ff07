#include "agent/gateway/protocols/tls_inspector.h"

#include <utility>

namespace mayfly::agent::gateway {
namespace {

/// A ServerHello with this in place of its random bytes asks for another hello (RFC 8446, 4.1.3).
constexpr std::string_view kRetryMark =
    "\xCF\x21\xAD\x74\xE5\x9A\x61\x11\xBE\x1D\x8C\x02\x1E\x65\xB8\x91"
    "\xC2\xA2\x11\x16\x7A\xBB\x8C\x5E\x07\x9E\x09\xE2\xC8\xA8\x33\x9C";
constexpr std::size_t kRetryMarkEnd = 11 + kRetryMark.size();

}  // namespace

std::string_view TlsInspector::from_guest(std::string_view& bytes) {
  if (!expects_hello()) {
    return std::exchange(bytes, {});
  }
  ClientHelloReader& hello = hellos_ == 0 ? first_ : second_;
  if (!hello.take(bytes)) {
    return {};
  }
  if (!hello.server_name().empty()) {
    check_(hello.server_name());
  }
  ++hellos_;
  return hello.wire();
}

void TlsInspector::from_server(std::string_view bytes) {
  if (answer_ != Answer::kNone) {
    return;
  }
  answer_start_ += bytes.substr(0, kRetryMarkEnd - answer_start_.size());
  if (bytes.empty() || !answer_start_.starts_with('\x16')) {
    answer_ = Answer::kOther;
  } else if (answer_start_.size() == kRetryMarkEnd) {
    answer_ = answer_start_.ends_with(kRetryMark) ? Answer::kRetry : Answer::kOther;
  }
}

bool TlsInspector::may_answer() const { return answer_start_.empty() || expects_hello(); }

}  // namespace mayfly::agent::gateway
