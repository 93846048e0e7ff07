// Finds the values of variables that could be credentials in a command or in code.
//
// The caller chooses both, and may want a command kept off the record. So what gives a command its
// meaning stays: operators, paths, options, hosts, short values, and the name of what is run.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace mayfly::agent {

/// The parts of `text` to hide, for the occurrences of one variable that start before `limit`.
std::vector<std::string_view> find_credential(std::string_view text, std::size_t limit,
                                              std::string_view name, std::string_view value);

}  // namespace mayfly::agent
