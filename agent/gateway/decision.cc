#include "agent/gateway/decision.h"

#include <algorithm>

#include "agent/gateway/address_ranges.h"
#include "base/text.h"

namespace mayfly::agent::gateway {
namespace {

constexpr Rule::Ports kEveryPort{1, UINT16_MAX};

/// A host, parsed once for all the rules that it is compared with.
struct Subject {
  /// Empty for an address.
  std::string name;
  /// For a name, only once it is known.
  std::optional<Address> address;
  std::optional<Address> embedded;
  AddressClass address_class;
  /// The operator gave the name this address.
  bool is_added = false;

  void locate(const Address& at) {
    is_added = is_added && address == at;
    address = at;
    embedded = embedded_v4(at);
    address_class = classify(at);
  }

  /// Whether `*` and the default reach it.
  bool is_public() const {
    return name.empty() ? address_class.kind == AddressClass::Kind::kPublic
                        : !is_added && !is_loopback_name(name);
  }

  /// The start of a sentence about its address.
  std::string describe_address() const {
    return name.empty() ? fmt::format("{} is {}", address->text(), address_class.what)
                        : fmt::format("{} is at {}, {}", name, address->text(), address_class.what);
  }
};

std::optional<Subject> subject_for(const HostRules& host, std::string_view spelled) {
  const auto canonical = canonical_host(spelled);
  if (!canonical) {
    return std::nullopt;
  }
  Subject subject;
  if (const auto address = Address::parse(*canonical)) {
    subject.locate(*address);
    return subject;
  }
  subject.name = *canonical;
  if (const auto added = added_address(host, subject.name)) {
    subject.locate(*added);
    subject.is_added = true;
  }
  return subject;
}

bool range_holds(const Rule& rule, const std::optional<Address>& address) {
  return address && rule.kind == Rule::Kind::kRange &&
         AddressRange{rule.address, rule.prefix_bits}.contains(*address);
}

bool rule_blocks(const Rule& rule, const Subject& subject) {
  if (rule.kind == Rule::Kind::kRange) {
    return range_holds(rule, subject.address) || range_holds(rule, subject.embedded);
  }
  return !subject.name.empty() && (rule.kind == Rule::Kind::kAnyName || rule.covers(subject.name));
}

bool rule_names_address(const Rule& rule, const Subject& subject) {
  return range_holds(rule, subject.address) &&
         (subject.address_class.kind == AddressClass::Kind::kPublic ||
          rule.prefix_bits >= subject.address_class.naming_bits);
}

bool rule_allows(const Rule& rule, const Subject& subject) {
  if (subject.name.empty()) {
    return rule_names_address(rule, subject);
  }
  if (rule.kind == Rule::Kind::kAnyName) {
    return subject.is_public();
  }
  return rule.kind != Rule::Kind::kRange && rule.covers(subject.name);
}

bool opens_port(const Rule& rule, std::uint16_t port) {
  return rule.ports ? rule.covers_port(port) : port == 80 || port == 443;
}

/// The ports that block rules take away, in order, with gaps between them.
std::vector<Rule::Ports> blocked_ports(const Policy& policy, const HostRules& host,
                                       const Subject& subject) {
  std::vector<Rule::Ports> each;
  for (const auto* rules : {&host.block, &policy.block}) {
    for (const Rule& rule : *rules) {
      if (rule_blocks(rule, subject)) {
        each.push_back(rule.ports.value_or(kEveryPort));
      }
    }
  }
  std::ranges::sort(each, {}, &Rule::Ports::first);
  std::vector<Rule::Ports> joined;
  for (const Rule::Ports ports : each) {
    if (!joined.empty() && ports.first <= joined.back().last + 1) {
      joined.back().last = std::max(joined.back().last, ports.last);
    } else {
      joined.push_back(ports);
    }
  }
  return joined;
}

/// The port that stands for all in a look-up: an open one, or else one whose refusal says why.
std::uint16_t best_port(const Policy& policy, const HostRules& host, const Subject& subject) {
  std::vector<Rule::Ports> allowed;
  for (const Rule& rule : policy.allow) {
    if (rule_allows(rule, subject)) {
      allowed.push_back(rule.ports.value_or(Rule::Ports{443, 443}));
      allowed.push_back(rule.ports.value_or(Rule::Ports{80, 80}));
    }
  }
  if (policy.allow_by_default && subject.is_public()) {
    allowed.push_back(kEveryPort);
  }
  const std::vector<Rule::Ports> blocked = blocked_ports(policy, host, subject);
  for (const Rule::Ports ports : allowed) {
    const auto next = std::ranges::lower_bound(blocked, ports.first, {}, &Rule::Ports::last);
    if (next == blocked.end() || next->first > ports.first) {
      return ports.first;
    }
    if (next->last < ports.last) {
      return next->last + 1;
    }
  }
  return allowed.empty() ? 443 : allowed.front().first;
}

Decision not_a_host(std::string_view spelled) {
  return refusal("built-in", "\"{}\" is neither a host's name nor an address",
                 base::printable(spelled));
}

/// A refusal that no allow rule can lift.
std::optional<Decision> veto(const Policy& policy, const HostRules& host, const Subject& subject,
                             const Destination& shown, std::uint16_t port) {
  if (is_metadata_name(subject.name)) {
    return refusal("built-in", "{} is a cloud metadata service, which no rule can allow",
                   subject.name);
  }
  if (subject.address_class.kind == AddressClass::Kind::kForbidden) {
    return refusal("built-in", "{}, which no rule can allow", subject.describe_address());
  }
  for (const auto* rules : {&host.block, &policy.block}) {
    for (const Rule& rule : *rules) {
      if (!rule.covers_port(port) || !rule_blocks(rule, subject)) {
        continue;
      }
      const bool by_address = rule.kind == Rule::Kind::kRange && !subject.name.empty();
      return Decision{.rule = rule.text(),
                      .reason = fmt::format(
                          "{}{} is blocked by {} rule \"{}\", which beats every allow rule",
                          shown.text(), by_address ? " (" + subject.address->text() + ")" : "",
                          rules == &host.block ? "the operator's" : "the policy's", rule.text())};
    }
  }
  return std::nullopt;
}

Decision needs_naming(const Subject& subject, std::uint16_t port) {
  return refusal("built-in", "{}, which needs a rule that names it. To reach it, {}allow \"{}\"",
                 subject.describe_address(), subject.name.empty() ? "" : "also ",
                 Destination{subject.address->text(), port}.text());
}

Decision judge_at(const Policy& policy, const HostRules& host, const Subject& subject,
                  const Destination& shown, std::uint16_t port) {
  if (auto refused = veto(policy, host, subject, shown, port)) {
    return *std::move(refused);
  }
  const std::string text = shown.text();
  for (const Rule& rule : policy.allow) {
    if (opens_port(rule, port) && rule_allows(rule, subject)) {
      return {true, rule.text(),
              fmt::format("{} is allowed by the rule \"{}\"", text, rule.text())};
    }
  }
  if (policy.allow_by_default && subject.is_public()) {
    return {true, "default", text + " is allowed by default"};
  }
  if (subject.name.empty() && !subject.is_public()) {
    return needs_naming(subject, shown.port);
  }
  const Destination wanted{
      is_loopback_name(subject.name) && !subject.is_added ? std::string(kHostName) : shown.host,
      shown.port};
  return {
      .rule = "default",
      .reason = fmt::format(
          "no rule allows {}. To reach it, allow \"{}\"{}", text, wanted.text(),
          shown.port == 0 ? fmt::format(" (ports 80 and 443) or \"{}:PORT\"", wanted.host) : "")};
}

}  // namespace

std::optional<Address> added_address(const HostRules& host, const std::string& name) {
  if (const auto added = host.added_hosts.find(name); added != host.added_hosts.end()) {
    return added->second;
  }
  return name == kHostName ? std::optional(Address::from_v4(0x7f000001)) : std::nullopt;
}

Decision decide(const Policy& policy, const HostRules& host, const Destination& destination) {
  const auto subject = subject_for(host, destination.host);
  if (!subject) {
    return not_a_host(destination.host);
  }
  return judge_at(policy, host, *subject, destination,
                  destination.port != 0 ? destination.port : best_port(policy, host, *subject));
}

Decision decide(const Policy& policy, const HostRules& host, const Destination& destination,
                const ResolvedAddress& found) {
  auto subject = subject_for(host, destination.host);
  if (!subject) {
    return not_a_host(destination.host);
  }
  const std::uint16_t port =
      destination.port != 0 ? destination.port : best_port(policy, host, *subject);
  Decision by_host = judge_at(policy, host, *subject, destination, port);
  if (!by_host.allowed) {
    return by_host;
  }
  if (found.owner == ResolvedAddress::Owner::kAgent) {
    return refusal("built-in", "{} is the agent's own API or a preview, which no rule can allow",
                   destination.text());
  }
  subject->locate(found.address);
  if (found.owner == ResolvedAddress::Owner::kHost &&
      subject->address_class.kind == AddressClass::Kind::kPublic) {
    subject->address_class = {AddressClass::Kind::kPrivate, "one of the host's own addresses"};
  }
  if (auto refused = veto(policy, host, *subject, destination, port)) {
    return *std::move(refused);
  }
  const auto names_it = [&](const Rule& rule) {
    return opens_port(rule, port) && rule_names_address(rule, *subject);
  };
  if (subject->address_class.kind == AddressClass::Kind::kPublic || subject->is_added ||
      std::ranges::any_of(policy.allow, names_it)) {
    return by_host;
  }
  return needs_naming(*subject, destination.port);
}

Decision decide_presented(const Policy& policy, const HostRules& host,
                          const Destination& destination, std::string_view presented) {
  const auto subject = subject_for(host, presented);
  if (!subject) {
    return not_a_host(presented);
  }
  const Destination asked{subject->name.empty() ? subject->address->text() : subject->name,
                          destination.port};
  if (asked.host != destination.host && !Address::parse(destination.host)) {
    return refusal("built-in",
                   "the connection to {} asked for another host, {}. Connect to that one itself",
                   destination.text(), asked.host);
  }
  if (auto refused = veto(policy, host, *subject, asked, destination.port)) {
    return *std::move(refused);
  }
  return {true, "built-in", fmt::format("{} may be asked for {}", destination.text(), asked.host)};
}

}  // namespace mayfly::agent::gateway
