// Which handler answers which request, and who may send it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "api/server/request.h"

namespace mayfly::api::http {

enum class Who : std::uint8_t { kAnyone, kAnyKey, kOperator };
using Access = std::variant<Who, agent::Scope>;

struct Route {
  /// Or "ANY".
  std::string_view method;
  /// A part in braces stands for any one part, but a last one named {path} for all the rest.
  std::string_view path;
  Access access;
  Task<> (*handler)(Request&);
};

/// Those that openapi.json describes.
std::span<const Route> api_routes();

/// Null if there is none. `ids` gets the parts that stood for those in braces.
const Route* find_route(std::span<const Route> routes, const Head& head,
                        std::vector<std::string>& ids);

}  // namespace mayfly::api::http
