// Holds a stranger's server to the tools that its user has seen, and has chosen.
#pragma once

#include <functional>
#include <memory>

#include "api/mcp/instance.h"

namespace mayfly::api::mcp {

/// Sends the server a request of our own, with a method and params.
using AskServer = std::function<Task<Message>(std::string, std::string)>;

/// What people know the server by.
std::string label_of(const Spec& spec);

class ToolGuard {
 public:
  /// `capabilities` is the client's, as JSON.
  ToolGuard(Supplier& supplier, Seat& seat, std::string_view revision,
            std::string_view capabilities);

  /// Throws RpcError for a call to a tool that the user has not chosen.
  static void check_chosen(const Spec& spec, const std::string& tool);

  /// Takes a result of tools/list, and returns it with only the chosen tools. Throws RpcError, with
  /// the difference, if one has changed.
  Task<std::string> check_list(std::string result);

  /// Throws RpcError if the tools have changed.
  Task<> check_call(std::string tool, const AskServer& ask);

  /// For any client, so that what the server offers next is pinned.
  Task<> forget_pins();

 private:
  Task<std::string> check_page(std::string result, bool may_quote);

  Supplier& supplier_;
  Seat& seat_;
  Pins::Key key_;
};

}  // namespace mayfly::api::mcp
