#include "agent/gateway/masking/masker.h"

#include <algorithm>

namespace mayfly::agent::gateway {

void Masker::push(std::string_view bytes) {
  if (!bytes.empty()) {
    patterns_.allow_for(bytes.size());
    undecided_ += bytes;
    search(false);
  }
}

/// It goes on inside a match, since a second one that overlaps it must not be left half shown.
void Masker::search(bool is_at_end) {
  const std::string_view text = undecided_;
  std::size_t done = replaced_;
  std::size_t at = 0;
  for (; at < text.size(); ++at) {
    if (!patterns_.may_start(text[at])) {
      continue;
    }
    const Patterns::Match match = patterns_.match(text.substr(at));
    if (match.may_grow && !is_at_end) {
      break;
    }
    if (match.size == 0 || at + match.size <= done) {
      continue;
    }
    const std::size_t same_size = ready_.size() + at + match.size - done;
    if (at >= done) {
      ready_.append(text.substr(done, at - done)).append(match.replacement);
    }
    if (size_ == Size::kSame) {
      ready_.resize(same_size, '*');
    }
    done = at + match.size;
    has_found_ = true;
  }
  if (at > done) {
    ready_ += text.substr(done, at - done);
  }
  replaced_ = std::max(done, at) - at;
  undecided_.erase(0, at);
}

std::string Masker::take() {
  // No secret has a line break, so what stands before one is never left.
  const std::size_t most =
      std::min(kTailBytes - std::min(undecided_.size(), kTailBytes), ready_.size());
  std::string_view tail = std::string_view(ready_).substr(ready_.size() - most);
  tail.remove_prefix(tail.rfind('\n') + 1);
  std::string taken = std::exchange(ready_, std::string(tail));
  taken.resize(taken.size() - ready_.size());
  return taken;
}

std::string Masker::finish() {
  search(true);
  return take_all();
}

std::string masked(Patterns& patterns, std::string_view text, Masker::Size size) {
  Masker masker(patterns, size);
  masker.push(text);
  return masker.finish();
}

void mask_fields(Patterns& patterns, std::vector<Field>& fields) {
  for (Field& field : fields) {
    if (!field.is("content-length") && !field.is("transfer-encoding")) {
      field = {masked(patterns, field.name), masked(patterns, field.value)};
    }
  }
}

void mask_head(Patterns& patterns, Head& reply) {
  reply.reason = masked(patterns, reply.reason);
  mask_fields(patterns, reply.fields);
}

}  // namespace mayfly::agent::gateway
