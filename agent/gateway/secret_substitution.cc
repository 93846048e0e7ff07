#include "agent/gateway/secret_substitution.h"

#include <map>
#include <set>

#include "agent/gateway/filters/request_check.h"
#include "agent/net/base64.h"
#include "base/text.h"

namespace mayfly::agent::gateway {
namespace {

/// Ordinary servers repeat these in their replies, and the guest chooses where a placeholder goes.
bool is_often_echoed(const Field& field) {
  static const std::set<std::string> kNames = {"host",      "origin",      "referer",   "expect",
                                               "forwarded", "traceparent", "tracestate"};
  const std::string name = base::fold(field.name);
  return kNames.contains(name) || name.starts_with("access-control-") ||
         name.starts_with("x-forwarded-") || name.ends_with("request-id") ||
         name.ends_with("correlation-id") || name.ends_with("trace-id");
}

class Substitution {
 public:
  explicit Substitution(const Secrets& secrets) {
    for (const Secret& secret : secrets) {
      values_.emplace(placeholder_for(secret.name), secret.value);
    }
  }

  /// In one pass, so that nothing in a value is taken for a placeholder.
  std::string in_text(std::string_view text) {
    std::string result;
    while (!text.empty()) {
      const auto found = text.starts_with(kPlaceholderStart)
                             ? values_.find(text.substr(0, kPlaceholderSize))
                             : values_.end();
      const std::string_view piece = found == values_.end() ? text.substr(0, 1) : found->second;
      text.remove_prefix(found == values_.end() ? 1 : kPlaceholderSize);
      size_ += piece.size();
      if (size_ > kMaxSubstitutedBytes) {
        refuse("with its secrets, the request's headers pass the limit of {} bytes",
               kMaxSubstitutedBytes);
      }
      result += piece;
    }
    return result;
  }

  std::string in_authorization(std::string_view value, Patterns* echoes) {
    const std::size_t space = value.find(' ');
    if (space != value.npos && base::fold(value.substr(0, space)) == "basic") {
      const std::optional<std::string> login = from_base64(value.substr(space));
      if (login && login->contains(kPlaceholderStart)) {
        std::string sent = "Basic " + to_base64(in_text(*login));
        if (echoes != nullptr) {
          echoes->add_login(sent, "Basic " + to_base64(*login));
        }
        return sent;
      }
    }
    return in_text(value);
  }

 private:
  std::map<std::string, std::string_view, std::less<>> values_;
  std::size_t size_ = 0;
};

}  // namespace

void put_secrets(Head& head, const Secrets& secrets, Patterns* echoes) {
  const std::string method = base::fold(head.method);
  if (method == "trace" || method == "track") {
    refuse("{} is not relayed to a host that has secrets, since the reply would hold them",
           head.method);
  }
  if (only_field(head, "host") == nullptr) {
    refuse("a request to a host that has secrets must have a Host header");
  }
  Substitution substitution(secrets);
  for (Field& field : head.fields) {
    if (field.is("authorization")) {
      field.value = substitution.in_authorization(field.value, echoes);
    } else if (!is_often_echoed(field)) {
      field.value = substitution.in_text(field.value);
    }
  }
}

}  // namespace mayfly::agent::gateway
