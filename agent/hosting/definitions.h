// Compares what a server says of a tool, a prompt or itself with what it said before.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace mayfly::agent::hosting {

/// The start of a JSON text, in ASCII, since text can hide among invisible characters.
std::string quoted_in_ascii(std::string_view json);

/// Lines for the first places where two JSON texts differ, in ASCII. Empty if they mean the same.
std::string difference_between(std::string_view before, std::string_view after);

struct Comparison {
  /// Lines as difference_between gives them.
  std::string contradictions;
  bool has_new_fields = false;
};

/// Holds a definition to those that other kinds of client were given, of which there is at least
/// one. Fields may come and go with a revision or a capability, but each must have a value that it
/// had before, and nothing that had no description may gain one.
Comparison compare_across_clients(const std::set<std::string_view>& others,
                                  std::string_view definition);

}  // namespace mayfly::agent::hosting
