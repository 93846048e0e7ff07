#include "agent/hosting/tool_guard.h"

#include <ranges>

#include <nlohmann/json.hpp>

#include "agent/hosting/hosting.h"
#include "agent/net/digest.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr int kMaxPages = 100;
constexpr std::size_t kMaxChangesShown = 10;
constexpr std::size_t kMaxWithheldRemembered = 1024;

/// Pinned as a list that has the instructions, and the name of each list that the server declares.
constexpr const char* kHandshakeList = "greeting";

/// Returns the cursor of the next page as JSON, or nothing after the last.
std::string_view add_page(Pins::Offer& offer, std::string_view result) {
  for (const std::string_view definition : items_of(text_at(result, {offer.list}))) {
    offer.definitions.emplace(string_at(definition, {"name"}), definition);
  }
  const std::string_view cursor = text_at(result, {"nextCursor"});
  return cursor.starts_with('"') && cursor != "\"\"" ? cursor : std::string_view();
}

std::string_view singular(std::string_view list) { return list.substr(0, list.size() - 1); }

}  // namespace

ToolGuard::ToolGuard(SessionContext& context, ClientState& state, std::string_view revision,
                     std::string_view capabilities)
    : context_(context),
      state_(state),
      pins_(context.hosting().pins),
      list_changes_(state.list_changes) {
  const Spec& spec = context.spec();
  const base::Json own = base::Json::array({spec.template_name, spec.setup, spec.command});
  // Parsing puts the members in order.
  const base::Json sorted = base::Json::parse(capabilities.empty() ? "{}" : capabilities);
  key_ = {context.owner().tenant, spec.name.empty() ? sha256(own.dump()) : spec.name,
          sha256(std::string(revision) + sorted.dump())};
}

Task<> ToolGuard::check_handshake(std::string_view result) {
  Pins::Offer offer = offer_of(kHandshakeList);
  const std::string_view text = text_at(result, {"instructions"});
  const bool is_blank = text == "null" || text == "\"\"";
  offer.definitions.emplace("instructions",
                            with_text_at("{}", {"instructions"}, is_blank ? "" : text));
  for (const char* list : {"tools", "prompts"}) {
    if (text_at(result, {"capabilities", list}).starts_with('{')) {
      offer.definitions.emplace(list, "{}");
    }
  }
  const Pins::Findings findings = co_await pins_.check(key_, offer);
  if (!findings.changed.empty()) {
    refuse("instructions", findings, true);
  }
  // No client asks for a list that is not declared, so one that is declared later was empty.
  for (const std::string& list : findings.withheld) {
    const Pins::Offer empty = offer_of(list);
    co_await pins_.check(key_, empty);
  }
}

Task<std::string> ToolGuard::check_list(std::string list, std::string_view params,
                                        std::string result, const AskServer& ask) {
  Pins::Offer page = offer_of(list);
  const bool is_whole = add_page(page, result).empty() && string_at(params, {"cursor"}).empty();
  if (!is_whole && !pins_.has_seen(key_, list)) {
    // The other pages would otherwise count as having appeared later.
    const std::optional<Pins::Offer> all = co_await ask_for_all(list, ask);
    if (all) {
      co_await check_offer(*all, true);
    }
  }
  const std::set<std::string> usable = co_await check_offer(page, true);
  std::vector<std::string> shown;
  for (const std::string_view definition : items_of(text_at(result, {list}))) {
    if (usable.contains(string_at(definition, {"name"}))) {
      shown.emplace_back(definition);
    }
  }
  co_return with_text_at(result, {list}, array_of(shown));
}

Task<> ToolGuard::check_use(std::string list, std::string name, const AskServer& ask) {
  if (state_.checked.contains(state_key(list, name))) {
    co_return;
  }
  const std::optional<Pins::Offer> all = co_await ask_for_all(list, ask);
  if (!all) {
    if (pins_.has_seen(key_, list)) {
      throw RpcError(
          Code::kInternalError,
          fmt::format("the server failed to list its {}, so they cannot be checked", list));
    }
    co_return;
  }
  // The model reads the error of a call, and must not be handed the new text that way.
  const std::set<std::string> usable = co_await check_offer(*all, false);
  if (!usable.contains(name) &&
      (all->definitions.contains(name) || state_.withheld.contains(state_key(list, name)))) {
    throw RpcError(Code::kInvalidParams,
                   fmt::format("the server's {} \"{}\" is new, so it is withheld {}",
                               singular(list), base::printable(name), until_accepted()));
  }
}

Pins::Offer ToolGuard::offer_of(const std::string& list) const {
  const Spec& spec = context_.spec();
  return {.list = list,
          .chosen = list == "tools" ? spec.tools : std::nullopt,
          .accepts_new = spec.accept_changes};
}

Task<std::optional<Pins::Offer>> ToolGuard::ask_for_all(std::string list, const AskServer& ask) {
  Pins::Offer all = offer_of(list);
  std::string cursor;
  std::size_t bytes = 0;
  for (int page = 0; page == 0 || (page < kMaxPages && !cursor.empty()); ++page) {
    std::string params = with_text_at("{}", {"cursor"}, cursor);
    const Message response = co_await ask(list + "/list", std::move(params));
    if (response.kind == Message::Kind::kError) {
      co_return std::nullopt;
    }
    bytes += response.body.size();
    if (bytes > kMaxMessageBytes) {
      base::fail(base::ErrorKind::kTooLarge, "the server's list of {} is over {} MiB", list,
                 kMaxMessageBytes / base::kMiB);
    }
    cursor = add_page(all, response.body);
  }
  co_return all;
}

Task<std::set<std::string>> ToolGuard::check_offer(const Pins::Offer& offer, bool may_quote) {
  const Pins::Findings findings = co_await pins_.check(key_, offer);
  if (!findings.changed.empty()) {
    refuse(offer.list, findings, may_quote);
  }
  report_new(offer, findings);
  std::set<std::string> usable;
  for (const std::string& name : offer.definitions | std::views::keys) {
    if (offer.is_chosen(name) && !findings.withheld.contains(name)) {
      usable.insert(name);
      // A list that changed while it was on its way vouches for no later call.
      if (state_.list_changes == list_changes_) {
        state_.checked.insert(state_key(offer.list, name));
      }
    }
  }
  co_return usable;
}

void ToolGuard::report_new(const Pins::Offer& offer, const Pins::Findings& findings) {
  std::vector<std::string> added;
  for (const std::string& name : findings.added) {
    if (offer.is_chosen(name) && added.size() < kMaxChangesShown) {
      added.push_back(quoted_in_ascii(json_string(name)));
    }
  }
  if (!added.empty()) {
    state_.client->show_notice(
        fmt::format("the server has {} that are new or have new fields, which are pinned too: {}",
                    offer.list, fmt::join(added, ", ")));
  }

  base::Json names = base::Json::array();
  for (const std::string& name : findings.withheld) {
    if (offer.is_chosen(name) && state_.withheld.size() < kMaxWithheldRemembered &&
        state_.withheld.insert(state_key(offer.list, name)).second) {
      state_.client->show_notice(
          fmt::format("the server has a new {}, which is withheld {}: {}", singular(offer.list),
                      until_accepted(), quoted_in_ascii(offer.definitions.find(name)->second)));
      if (names.size() < kMaxChangesShown) {
        names.push_back(base::printable(name));
      }
    }
  }
  if (!names.empty()) {
    const base::Json details = {{"server", label_of(context_.spec())}, {offer.list, names}};
    context_.service().record_audit(state_.client->caller, "mcp.withhold", details);
  }
}

void ToolGuard::refuse(const std::string& what, const Pins::Findings& findings, bool may_quote) {
  state_.forget_checks();
  std::string difference;
  base::Json details = {{"server", label_of(context_.spec())}};
  for (const auto& [name, lines] : findings.changed | std::views::take(kMaxChangesShown)) {
    details[what].push_back(base::printable(name));
    difference += fmt::format("\n{}:\n{}", base::printable(name), lines);
  }
  context_.service().record_audit(state_.client->caller, "mcp.refuse", details);
  const std::string refusal =
      fmt::format("the server's {} have changed since their first use, so they are refused {}",
                  what, until_accepted());
  state_.client->show_notice(refusal + difference);
  throw RpcError(Code::kInternalError, may_quote ? refusal + difference : refusal);
}

std::string ToolGuard::until_accepted() const {
  return fmt::format(
      "until the user accepts that with {}",
      context_.spec().name.empty() ? "--accept-changes" : "accept-changes in the agent's config");
}

/// Under the modern revision, each of a client's requests may claim other capabilities.
std::string ToolGuard::state_key(const std::string& list, const std::string& name) const {
  return sha256(key_.client_kind + list + "/" + name);
}

}  // namespace mayfly::agent::hosting
