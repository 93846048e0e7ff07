#include "api/mcp/tool_guard.h"

#include <nlohmann/json.hpp>

#include "agent/digest.h"
#include "api/mcp/json_text.h"
#include "api/mcp/launch.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr int kMaxPages = 100;
constexpr std::size_t kMaxChangesShown = 10;

}  // namespace

std::string label_of(const Spec& spec) {
  return spec.name.empty() ? plan_launch(spec.command).label : spec.name;
}

ToolGuard::ToolGuard(Supplier& supplier, Seat& seat, std::string_view revision,
                     std::string_view capabilities)
    : supplier_(supplier), seat_(seat) {
  const Spec& spec = supplier.spec();
  const base::Json own = base::Json::array({spec.template_name, spec.setup, spec.command});
  // Parsing puts the members in order.
  const base::Json sorted = base::Json::parse(capabilities.empty() ? "{}" : capabilities);
  key_ = {supplier.owner().tenant, spec.name.empty() ? agent::sha256(own.dump()) : spec.name,
          agent::sha256(std::string(revision) + sorted.dump())};
}

void ToolGuard::check_chosen(const Spec& spec, const std::string& tool) {
  if (spec.tools && !spec.tools->contains(tool)) {
    throw RpcError(Code::kInvalidParams,
                   fmt::format("there is no tool \"{}\"", base::printable(tool)));
  }
}

Task<std::string> ToolGuard::check_list(std::string result) {
  return check_page(std::move(result), true);
}

Task<> ToolGuard::check_call(std::string tool, const AskServer& ask) {
  std::string cursor;
  for (int page = 0; page < kMaxPages && !seat_.checked_tools.contains(tool); ++page) {
    std::string params = with_text_at("{}", {"cursor"}, cursor);
    const Message list = co_await ask("tools/list", std::move(params));
    if (list.kind == Message::Kind::kError) {
      break;
    }
    // The model reads the error of a call, and must not be handed the new text that way.
    co_await check_page(list.body, false);
    cursor = text_at(list.body, {"nextCursor"});
    if (!cursor.starts_with('"')) {
      break;
    }
  }
}

Task<> ToolGuard::forget_pins() { return supplier_.hub().pins().forget(key_); }

Task<std::string> ToolGuard::check_page(std::string result, bool may_quote) {
  const Spec& spec = supplier_.spec();
  Pins::Tools tools;
  std::vector<std::string> chosen;
  for (const std::string_view definition : items_of(text_at(result, {"tools"}))) {
    std::string name = string_at(definition, {"name"});
    if (!spec.tools || spec.tools->contains(name)) {
      tools.emplace(std::move(name), chosen.emplace_back(definition));
    }
  }
  const Pins::Findings findings = co_await supplier_.hub().pins().check(key_, tools);
  for (const std::string& name : findings.added) {
    seat_.client->show_notice(fmt::format("the server has a new tool, {}", json_string(name)));
  }
  if (findings.changed.empty()) {
    for (const auto& [name, definition] : tools) {
      seat_.checked_tools.insert(name);
    }
    co_return with_text_at(result, {"tools"}, array_of(chosen));
  }

  seat_.checked_tools.clear();
  std::string difference;
  base::Json details = {{"server", label_of(spec)}};
  for (const auto& [name, lines] : findings.changed) {
    if (details["tools"].size() < kMaxChangesShown) {
      details["tools"].push_back(base::printable(name));
      difference += fmt::format("\n{}:\n{}", base::printable(name), lines);
    }
  }
  supplier_.services().audit.record(seat_.client->caller(), "mcp.refuse", details);
  const std::string refusal = fmt::format(
      "the server's tools have changed since their first use, so they are refused until the user "
      "accepts that with {}",
      spec.name.empty() ? "--accept-changes" : "accept-changes in the agent's config");
  seat_.client->show_notice(refusal + difference);
  throw RpcError(Code::kInternalError, may_quote ? refusal + difference : refusal);
}

}  // namespace mayfly::api::mcp
