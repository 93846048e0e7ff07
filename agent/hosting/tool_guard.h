// Holds a hosted server to the tools, prompts and instructions that its user has seen, and to
// the tools that the user has chosen.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "agent/hosting/pins.h"
#include "agent/hosting/server_process.h"

namespace mayfly::agent::hosting {

/// Sends the server a request of our own, with a method and params.
using AskServer = std::function<Task<Message>(std::string, std::string)>;

/// For one request. A `list` is "tools" or "prompts".
class ToolGuard {
 public:
  /// `capabilities` is the client's, as JSON.
  ToolGuard(SessionContext& context, ClientState& state, std::string_view revision,
            std::string_view capabilities);

  /// Takes a result of initialize or server/discover. Throws RpcError, with the difference, if its
  /// instructions have changed.
  Task<> check_handshake(std::string_view result);

  /// Takes a page of the list, and returns it without what is withheld or not chosen. Throws
  /// RpcError, with the difference, if a definition has changed.
  Task<std::string> check_list(std::string list, std::string_view params, std::string result,
                               const AskServer& ask);

  /// Throws RpcError if the list has changed, or if that tool or prompt is withheld.
  Task<> check_use(std::string list, std::string name, const AskServer& ask);

  /// For any client, so that what the server offers next is pinned.
  Task<> reset_pins() { return pins_.reset(key_); }

 private:
  Pins::Offer offer_of(const std::string& list) const;
  /// Nothing if the server answers with an error.
  Task<std::optional<Pins::Offer>> ask_for_all(std::string list, const AskServer& ask);
  /// Returns the names of those that may be used.
  Task<std::set<std::string>> check_offer(const Pins::Offer& offer, bool may_quote);
  void report_new(const Pins::Offer& offer, const Pins::Findings& findings);
  [[noreturn]] void refuse(const std::string& what, const Pins::Findings& findings, bool may_quote);
  std::string until_accepted() const;
  std::string state_key(const std::string& list, const std::string& name) const;

  SessionContext& context_;
  ClientState& state_;
  Pins& pins_;
  Pins::Key key_;
  /// The state's count as the request came.
  std::uint64_t list_changes_;
};

}  // namespace mayfly::agent::hosting
