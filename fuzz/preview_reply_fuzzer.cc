// What a server in a guest answers to a preview's request. Whatever that is, the client gets at
// most one reply, and on the proxy route no cookie.

#include <array>

#include "api/http/preview/relay.h"
#include "base/error.h"
#include "fuzz/input.h"

namespace mayfly::fuzz {
namespace {

using api::Parser;

std::string some_guest_reply(Input& input) {
  constexpr std::array kStatuses = {"200", "100", "101", "204", "205", "304", "307"};
  constexpr std::array kParts = {"Content-Length: 3\r\n",
                                 "Transfer-Encoding: chunked\r\n",
                                 "Connection: close, content-length\r\n",
                                 "Set-Cookie: a\r\n",
                                 "Location: http://localhost:1/../a\r\n",
                                 " folded\r\n",
                                 "\r\n",
                                 "3;a=\"b\"\r\nabc\r\n",
                                 "0\r\n",
                                 "HTTP/1.1 200 OK\r\n"};
  std::string reply = fmt::format("HTTP/1.1 {} X\r\n", kStatuses[input.below(kStatuses.size())]);
  for (std::size_t parts = input.below(16); parts > 0; --parts) {
    reply += input.one_in(8) ? input.bytes(16) : kParts[input.below(kParts.size())];
  }
  input.damage(reply);
  return reply;
}

}  // namespace

void fuzz(Input& input) {
  const bool is_head = input.one_in(4);
  const api::Head request{.method = is_head ? "HEAD" : "GET"};
  const api::http::preview::RelayContext context{.port = 1, .prefix = input.flag() ? "/proxy" : ""};
  api::http::preview::ReplyFilter filter(request, context);
  const std::string reply = some_guest_reply(input);
  std::string passed;
  try {
    for (std::string_view rest = reply; !filter.is_done();) {
      const std::string_view piece = rest.substr(0, 1 + input.below(64));
      passed += filter.pass(piece, false);
      rest.remove_prefix(piece.size());
    }
  } catch (const base::Error& error) {
    require(error.kind() == base::ErrorKind::kGuestFailed, "a bad reply is the guest's failure");
  }

  Parser client(is_head ? Parser::Kind::kReplyToHead : Parser::Kind::kReply);
  client.feed(passed);
  require(client.is_done() == filter.is_done(), "a reply looks whole only if it is");
  require(!client.is_done() || client.surplus().empty(), "nothing follows the reply");
  require(context.prefix.empty() || !client.head().has("set-cookie"), "no cookie is set");
}

}  // namespace mayfly::fuzz
