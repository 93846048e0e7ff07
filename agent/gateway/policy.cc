#include "agent/gateway/policy.h"

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/gateway/address_ranges.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent::gateway {
namespace {

/// Takes a rule apart from its ends: the scheme, the path, the ports, and last the host.
class RuleReader {
 public:
  explicit RuleReader(std::string_view text) : typed_(text), rest_(base::fold(text)) {}

  Rule read() {
    if (rest_.empty()) {
      refuse("it is empty. Write a host, such as api.example.com");
    }
    if (rest_.contains('@')) {
      // What comes before may be a password, which no message should repeat.
      base::fail(base::ErrorKind::kInvalid,
                 "\"...{}\" is not a rule: a rule has no user or password. Write only the host",
                 base::printable(typed_.substr(typed_.rfind('@'))));
    }
    if (std::ranges::any_of(rest_, [](unsigned char byte) { return byte > 0x7f; })) {
      refuse("it is not ASCII. Write an international name in its xn-- form");
    }
    take_scheme();
    const bool has_path = take_path();
    take_ports();
    take_host();
    if (has_path) {
      refuse(fmt::format("a rule covers a whole host, not a path. Write \"{}\"", rule_.text()));
    }
    return rule_;
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    base::fail(base::ErrorKind::kInvalid, "\"{}\" is not a rule: {}", base::printable(typed_), why);
  }

  void take_scheme() {
    if (const std::size_t end = rest_.find("://"); end != rest_.npos) {
      scheme_ = rest_.substr(0, end);
      rest_.erase(0, end + 3);
      if (*scheme_ == "udp" || scheme_->empty() ||
          scheme_->find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+") != rest_.npos) {
        refuse("rules are for TCP. Write HOST or HOST:PORT");
      }
    }
  }

  /// Whether there was more than a slash.
  bool take_path() {
    const std::size_t start = rest_.find_first_of("/?#");
    if (start == rest_.npos) {
      return false;
    }
    const bool is_slash = rest_.substr(start) == "/";
    const bool follows_address =
        rest_.starts_with('[') || Address::parse(base::trim(rest_.substr(0, start)));
    if (follows_address && !scheme_ && rest_[start] == '/') {
      return false;
    }
    rest_.erase(start);
    return !is_slash;
  }

  std::uint16_t port_in(std::string_view text) const {
    text = base::trim(text);
    std::uint16_t port = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
    if (error != std::errc() || end != text.end() || port == 0) {
      refuse("after the colon, write one port from 1 to 65535, a range such as 8000-8100, or *");
    }
    return port;
  }

  void take_ports() {
    const std::size_t colon = rest_.rfind(':');
    // In a bare IPv6 address, no colon starts a port.
    if (colon != rest_.npos && (colon == rest_.find(':') || colon > rest_.find_last_of("]/")) &&
        rest_.find(']', colon) == rest_.npos) {
      const std::string ports(base::trim(rest_.substr(colon + 1)));
      rest_ = base::fold(rest_.substr(0, colon));
      const std::size_t dash = ports.find('-');
      rule_.ports = ports == "*" ? Rule::Ports{1, UINT16_MAX}
                                 : Rule::Ports{port_in(ports.substr(0, dash)),
                                               port_in(ports.substr(dash + 1))};
      if (rule_.ports->first > rule_.ports->last) {
        refuse("write the lower port first");
      }
    } else if (scheme_ == "https" || scheme_ == "wss") {
      rule_.ports = {443, 443};
    } else if (scheme_ == "http" || scheme_ == "ws") {
      rule_.ports = {80, 80};
    } else if (scheme_ == "ssh") {
      rule_.ports = {22, 22};
    } else if (scheme_) {
      refuse("its scheme does not tell the port. Write HOST:PORT");
    }
  }

  void take_host() {
    if (rest_ == "*") {
      rule_.kind = Rule::Kind::kAnyName;
      return;
    }
    if (rest_.find_first_of(", ;\t\n") != rest_.npos) {
      refuse("it holds a space or a separator. Write each host as a rule of its own");
    }
    const bool is_wildcard = rest_.starts_with("*.");
    const auto host = canonical_host(rest_.substr(is_wildcard ? 2 : 0));
    if (host && !Address::parse(*host)) {
      rule_.kind = is_wildcard ? Rule::Kind::kNamesBelow : Rule::Kind::kName;
      rule_.name = *host;
    } else if (rest_.contains('*')) {
      refuse("write a wildcard as *.example.com, and a range of addresses as 192.0.2.0/24");
    } else if (rest_.starts_with('.') && canonical_host(rest_.substr(1))) {
      refuse(
          fmt::format("write \"*{}\" for the names below it, or \"{}\"", rest_, rest_.substr(1)));
    } else {
      take_range();
    }
  }

  void take_range() {
    const std::size_t bracket = rest_.find(']');
    if (rest_.starts_with('[') && bracket != rest_.npos && rest_.contains(':') &&
        (bracket + 1 == rest_.size() || rest_[bracket + 1] == '/')) {
      rest_.erase(bracket, 1).erase(0, 1);
    } else if (rest_.ends_with('.')) {
      rest_.pop_back();
    }
    const auto range = AddressRange::parse(rest_);
    if (!range) {
      refuse(
          "write a name or an address, such as api.example.com:443, *.example.org, 192.0.2.0/24 or "
          "[2001:db8::1]:443");
    }
    // Resolvers read 010.0.0.1 as 8.0.0.1 and 10.1 as 10.0.0.1, which few people mean.
    if (!rest_.contains(':') && rest_.substr(0, rest_.find('/')) != range->address.text()) {
      refuse("write an address as four decimal numbers without leading zeros, such as 192.0.2.1");
    }
    rule_.kind = Rule::Kind::kRange;
    rule_.address = range->first();
    rule_.prefix_bits = range->prefix_bits;
    if (rule_.address != range->address) {
      const Rule single{.kind = rule_.kind, .address = range->address, .ports = rule_.ports};
      refuse(fmt::format(R"(write "{}" for the range, or "{}" for the one address)", rule_.text(),
                         single.text()));
    }
  }

  std::string_view typed_;
  std::string rest_;
  std::optional<std::string> scheme_;
  Rule rule_;
};

std::string host_part_of(const Rule& rule) {
  switch (rule.kind) {
    case Rule::Kind::kName:
      return rule.name;
    case Rule::Kind::kNamesBelow:
      return "*." + rule.name;
    case Rule::Kind::kAnyName:
      return "*";
    case Rule::Kind::kRange:
      break;
  }
  const bool is_v4 = rule.address.v4().has_value();
  std::string text = is_v4 || !rule.ports ? rule.address.text() : "[" + rule.address.text() + "]";
  if (rule.prefix_bits < 128) {
    text += fmt::format("/{}", rule.prefix_bits - (is_v4 ? 96 : 0));
  }
  return text;
}

std::vector<Rule> read_rule_list(const std::optional<base::Value>& json) {
  std::vector<Rule> rules;
  if (!json) {
    return rules;
  }
  if (json->json().is_array() && json->json().size() > Policy::kMaxRules) {
    json->reject(fmt::format("holds more than {} rules", Policy::kMaxRules));
  }
  for (const base::Value& item : json->items()) {
    const std::string& text = item.string();
    try {
      rules.push_back(Rule::parse(text));
    } catch (const base::Error& error) {
      item.reject(fmt::format("cannot be used. {}", error.what()));
    }
  }
  return rules;
}

}  // namespace

Rule Rule::parse(std::string_view text) { return RuleReader(text).read(); }

bool Rule::covers(std::string_view host) const {
  switch (kind) {
    case Kind::kName:
      return host == name;
    case Kind::kNamesBelow:
      return host.size() > name.size() && host[host.size() - name.size() - 1] == '.' &&
             host.ends_with(name);
    case Kind::kAnyName:
      return !Address::parse(host);
    case Kind::kRange:
      break;
  }
  const auto other = Address::parse(host);
  return other && AddressRange{address, prefix_bits}.contains(*other);
}

std::string Rule::text() const {
  std::string host = host_part_of(*this);
  if (!ports) {
    return host;
  }
  if (*ports == Ports{1, UINT16_MAX}) {
    return host + ":*";
  }
  return ports->first == ports->last ? fmt::format("{}:{}", host, ports->first)
                                     : fmt::format("{}:{}-{}", host, ports->first, ports->last);
}

Policy read_policy(const base::Value& json) {
  json.allow_only({"default", "allow", "block"});
  Policy policy;
  if (const auto fallback = json.find("default")) {
    const std::string word = base::fold(fallback->string());
    if (word != "allow" && word != "deny") {
      fallback->reject(R"(must be "deny" or "allow")");
    }
    policy.allow_by_default = word == "allow";
  }
  policy.allow = read_rule_list(json.find("allow"));
  policy.block = read_rule_list(json.find("block"));
  return policy;
}

base::Json to_json(const std::vector<Rule>& rules) {
  base::Json list = base::Json::array();
  for (const Rule& rule : rules) {
    list.push_back(rule.text());
  }
  return list;
}

base::Json to_json(const Policy& policy) {
  return {{"default", policy.allow_by_default ? "allow" : "deny"},
          {"allow", to_json(policy.allow)},
          {"block", to_json(policy.block)}};
}

}  // namespace mayfly::agent::gateway
