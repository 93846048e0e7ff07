#include "api/cli/mcp/replay.h"

#include "agent/hosting/json_text.h"
#include "base/random.h"

namespace mayfly::api::cli {
namespace {

/// Beyond these, a wrapped server refuses them anyway.
constexpr std::size_t kMaxReplayedMessages = 1026;
constexpr std::size_t kMaxReplayedMessageBytes = 64 * base::kKiB;

}  // namespace

void Replay::note_sent(const hosting::Message& message) {
  const std::string& method = message.method;
  if (message.kind == hosting::Message::Kind::kRequest) {
    open_.insert(message.id);
  }
  has_called_a_tool_ |= method == "tools/call";
  if (method == "notifications/cancelled") {
    open_.erase(std::string(hosting::text_at(message.body, {"requestId"})));
  } else if (method == "resources/unsubscribe") {
    settings_.erase("resources/subscribe" + hosting::string_at(message.body, {"uri"}));
  } else if ((method == "initialize" || method == "logging/setLevel" ||
              method == "resources/subscribe") &&
             settings_.size() < kMaxReplayedMessages &&
             message.body.size() <= kMaxReplayedMessageBytes) {
    hosting::Message& kept = settings_[method + hosting::string_at(message.body, {"uri"})] =
        message;
    kept.body = hosting::with_text_at(kept.body, {"_meta", "progressToken"}, "");
  }
}

bool Replay::note_received(const hosting::Message& message) {
  if (message.kind != hosting::Message::Kind::kResult &&
      message.kind != hosting::Message::Kind::kError) {
    return true;
  }
  open_.erase(message.id);
  return replayed_ids_.erase(message.id) == 0;
}

std::vector<hosting::Message> Replay::messages() {
  replayed_ids_.clear();
  std::vector<hosting::Message> messages;
  for (const auto& [name, message] : settings_) {
    if (messages.emplace_back(message).kind == hosting::Message::Kind::kRequest) {
      messages.back().id = hosting::json_string(base::random_hex(16));
      replayed_ids_.insert(messages.back().id);
    }
  }
  return messages;
}

}  // namespace mayfly::api::cli
