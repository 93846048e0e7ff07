// Compares what a server says of a tool, a prompt or itself with what it said before.

#include <algorithm>
#include <climits>
#include <deque>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/hosting/pins.h"
#include "base/json.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kMaxDifferences = 20;
constexpr std::size_t kMaxQuotedBytes = 2000;

std::string in_ascii(const base::Json& json) {
  return base::printable(json.dump(-1, ' ', true), kMaxQuotedBytes);
}

std::string lines_for(const std::string& place, const base::Json& before, const base::Json& after) {
  return fmt::format("  - {0}: {1}\n  + {0}: {2}\n", in_ascii(place), in_ascii(before),
                     in_ascii(after));
}

std::string place_within(const std::string& place, const std::string& name) {
  return (place + "/" + name.substr(0, NAME_MAX)).substr(0, NAME_MAX);
}

/// nlohmann's own diff has no limit, and takes quadratic time over some pairs.
void add_differences(const base::Json& before, const base::Json& after, const std::string& place,
                     std::vector<std::string>& lines) {
  if (lines.size() >= kMaxDifferences) {
    return;
  }
  if (!before.is_object() || !after.is_object()) {
    if (before != after) {
      lines.push_back(lines_for(place, before, after));
    }
    return;
  }
  static const base::Json kAbsent;
  for (const auto& old : before.items()) {
    add_differences(old.value(), after.contains(old.key()) ? after[old.key()] : kAbsent,
                    place_within(place, old.key()), lines);
  }
  for (const auto& now : after.items()) {
    if (!before.contains(now.key())) {
      // A name is text for the model too, whatever its value.
      add_differences(now.value().is_null() ? "absent" : kAbsent, now.value(),
                      place_within(place, now.key()), lines);
    }
  }
}

void unwrap_references(base::Json& schema) {
  constexpr std::string_view kWrapped = "#/properties/result";
  if (schema.is_structured()) {
    std::ranges::for_each(schema, unwrap_references);
  } else if (auto* text = schema.get_ptr<std::string*>();
             text != nullptr && text->starts_with(kWrapped)) {
    text->replace(0, kWrapped.size(), "#");
  }
}

/// Before 2026-07-28 a tool's output had to be an object, so for those revisions the official SDKs
/// put any other schema inside one, as its property "result". This takes it out again.
base::Json parse_with_output_unwrapped(std::string_view text) {
  const base::Json::json_pointer wrapped("/outputSchema/properties/result");
  base::Json definition = base::Json::parse(text);
  if (!definition.contains(wrapped) || !definition[wrapped].is_object()) {
    return definition;
  }
  base::Json rest = definition["outputSchema"];
  base::Json inner = definition[wrapped];
  const bool is_alone = rest["properties"].size() == 1;
  for (const char* name : {"type", "properties", "required"}) {
    rest.erase(name);
  }
  for (const char* name : {"$schema", "$id", "$defs"}) {
    if (rest.contains(name) && inner.emplace(name, rest[name]).first.value() == rest[name]) {
      rest.erase(name);
    }
  }
  if (is_alone && rest.empty() && inner.value("type", base::Json()) != "object") {
    unwrap_references(inner);
    definition["outputSchema"] = std::move(inner);
  }
  return definition;
}

/// Every revision has these, and no capability is needed to read them.
bool is_description(const std::string& name, const base::Json& value) {
  return value.is_string() &&
         (base::fold(name) == "description" || base::fold(name) == "instructions");
}

using Values = std::vector<const base::Json*>;

/// A member that is null counts as missing.
Values members_of(const Values& containers, const std::string& name, std::size_t index) {
  Values members;
  for (const base::Json* each : containers) {
    if (each->is_array() ? index < each->size() : each->contains(name)) {
      members.push_back(each->is_array() ? &(*each)[index] : &(*each)[name]);
    }
  }
  std::erase_if(members, [](const base::Json* member) { return member->is_null(); });
  return members;
}

/// Returns whether `now` has a field that none of the others has.
bool add_contradictions(const Values& others, const base::Json& now, const std::string& place,
                        std::vector<std::string>& lines) {
  const auto contradict = [&](const std::string& at, const base::Json& old, const base::Json& is) {
    if (lines.size() < kMaxDifferences) {
      lines.push_back(lines_for(at, old, is));
    }
  };
  Values alike = others;
  std::erase_if(alike, [&](const base::Json* each) {
    return now.is_structured() ? each->type() != now.type() : *each != now;
  });
  if (alike.empty()) {
    contradict(place, *others.front(), now);
  }
  if (alike.empty() || !now.is_structured()) {
    return false;
  }
  bool has_new_fields = false;
  std::size_t index = 0;
  for (const auto& member : now.items()) {
    const Values known = members_of(alike, member.key(), index++);
    const std::string at = place_within(place, member.key());
    if (member.value().is_null()) {
      continue;
    }
    if (!known.empty()) {
      has_new_fields |= add_contradictions(known, member.value(), at, lines);
    } else if (is_description(member.key(), member.value())) {
      contradict(at, nullptr, member.value());
    } else {
      has_new_fields = true;
    }
  }
  return has_new_fields;
}

}  // namespace

std::string quoted_in_ascii(std::string_view json) { return in_ascii(base::Json::parse(json)); }

std::string difference_between(std::string_view before, std::string_view after) {
  std::vector<std::string> lines;
  add_differences(base::Json::parse(before), base::Json::parse(after), "", lines);
  return fmt::format("{}", fmt::join(lines, ""));
}

Comparison compare_across_clients(const std::set<std::string_view>& others,
                                  std::string_view definition) {
  if (others.contains(definition)) {
    return {};
  }
  std::deque<base::Json> parsed;
  Values values;
  for (const std::string_view other : others) {
    values.push_back(&parsed.emplace_back(parse_with_output_unwrapped(other)));
  }
  std::vector<std::string> lines;
  const bool has_new_fields =
      add_contradictions(values, parse_with_output_unwrapped(definition), "", lines);
  return {fmt::format("{}", fmt::join(lines, "")), has_new_fields};
}

}  // namespace mayfly::agent::hosting
