#include "agent/hosting/handshake.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/hosting/json_text.h"
#include "base/json.h"
#include "base/version.h"

namespace mayfly::agent::hosting {
namespace {

base::Json own_info() { return {{"name", "mayfly"}, {"version", base::version()}}; }

}  // namespace

std::optional<Message> answer_handshake(const Message& request) {
  const bool is_modern = !claimed_revision(request).empty();
  base::Json result = {{"capabilities", {{"tools", base::Json::object()}}}};
  if (request.method == "initialize") {
    if (string_at(request.body, {"protocolVersion"}).empty()) {
      throw RpcError(Code::kInvalidParams, "\"protocolVersion\" must be a string");
    }
    result["protocolVersion"] = negotiated_revision(request.body);
    result["serverInfo"] = own_info();
    return result_of(request.id, base::to_json_text(result));
  }
  if (request.method == "server/discover") {
    result["supportedVersions"] = base::Json::array({kModernRevision});
    return result_of(request.id, as_modern(base::to_json_text(result), true));
  }
  if (request.method == "ping" && !is_modern) {
    return result_of(request.id, "{}");
  }
  return std::nullopt;
}

std::string own_initialize_params() {
  return base::to_json_text({{"protocolVersion", kHandshakeRevisions.front()},
                             {"capabilities", base::Json::object()},
                             {"clientInfo", own_info()}});
}

std::string_view negotiated_revision(std::string_view params) {
  const auto* found =
      std::ranges::find(kHandshakeRevisions, string_at(params, {"protocolVersion"}));
  return found == kHandshakeRevisions.end() ? kHandshakeRevisions.front() : *found;
}

std::string as_modern(std::string_view result, bool is_cacheable) {
  std::string modern = with_text_at(result, {"_meta", "io.modelcontextprotocol/serverInfo"},
                                    base::to_json_text(own_info()));
  if (is_cacheable) {
    modern = with_text_at(with_text_at(modern, {"ttlMs"}, "0"), {"cacheScope"}, "\"private\"");
  }
  return with_text_at(modern, {"resultType"}, "\"complete\"");
}

}  // namespace mayfly::agent::hosting
