// Opening, listing and closing a sandbox's previews.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

base::Json preview_json(const agent::Preview& preview) {
  return {{"port", preview.port}, {"url", preview.url}};
}

}  // namespace

Task<> post_port(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"port"});
  const auto port = body["port"].integer<std::uint16_t>(1);
  const agent::Preview preview = co_await sandbox.open_preview(port);
  co_await request.reply(preview_json(preview));
}

Task<> get_ports(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const std::vector<agent::Preview> previews = co_await sandbox.previews();
  base::Json list = base::Json::array();
  for (const agent::Preview& preview : previews) {
    list.push_back(preview_json(preview));
  }
  co_await request.reply(list);
}

Task<> delete_port(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  co_await sandbox.close_preview(port_in_path(request));
  co_await request.reply_no_content();
}

std::uint16_t port_in_path(const Request& request) {
  const auto port = agent::port_numbered(request.ids.at(1));
  if (!port) {
    base::fail(base::ErrorKind::kInvalid, "the port must be a number from 1 to 65535, not \"{}\"",
               base::printable(request.ids.at(1)));
  }
  return *port;
}

}  // namespace mayfly::api::http
