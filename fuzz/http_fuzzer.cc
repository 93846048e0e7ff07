// A guest's HTTP requests, the replies that it can provoke, and the secrets that go into them.
#include <array>

#include "agent/gateway/secret_substitution.h"
#include "agent/net/base64.h"
#include "fuzz/inspected.h"

namespace mayfly::fuzz {
namespace {

using namespace agent;
using namespace agent::gateway;

constexpr std::array kRequestLines = {"GET / HTTP/1.1", "POST /a HTTP/1.0", "HEAD / HTTP/1.1",
                                      "ODD http://b.test:1/ HTTP/1.1", "\r\nPUT * HTTP/1.1"};
constexpr std::array kStatusLines = {"HTTP/1.1 200 OK", "HTTP/1.1 101 Yes", "HTTP/1.1 100 Go"};
constexpr std::array kFields = {"Host: [::1]:80",      "Upgrade: websocket",
                                "Upgrade: h2c",        "Content-Length: 3",
                                "Connection: upgrade", "Transfer-Encoding: chunked"};

std::string make_chunks(Input& input) {
  std::string text;
  while (input.one_in(2)) {
    const std::string chunk = input.bytes(20);
    text += fmt::format("{:x}{}\r\n{}\r\n", chunk.size(), input.flag() ? ";a=\"b\"" : "", chunk);
  }
  return text + (input.flag() ? "0;a\r\nSum: 1\r\n\r\n" : "0\r\n\r\n");
}

template <typename Lines>
std::string make_messages(Input& input, const Lines& first_lines) {
  std::string all;
  for (auto count = 1 + input.below(3); count > 0; --count) {
    std::string text = fmt::format("{}\r\nHost: a.test\r\n", input.PickValueInArray(first_lines));
    while (input.one_in(3)) {
      text += (input.one_in(8) ? input.bytes(16) : input.PickValueInArray(kFields)) + "\r\n";
    }
    if (input.flag()) {
      text += "Transfer-Encoding: chunked\r\n\r\n" + make_chunks(input);
    } else {
      const std::string body = input.bytes(8);
      text += fmt::format("Content-Length: {}\r\n\r\n{}", body.size(), body);
    }
    input.damage(text);
    text.insert(input.below(text.size()), input.one_in(8) ? input.bytes(8) : "");
    all += text;
  }
  return all;
}

void put_secret_somewhere(Input& input) {
  std::string text = agent::gateway::placeholder_for("A");
  text.insert(0, input.bytes(4));
  text += input.bytes(4);
  text = input.flag() ? "Basic " + agent::to_base64(text) : text;
  input.damage(text);
  agent::Head head{
      .method = "GET", .target = text, .fields = {{"Host", text}, {"Authorization", text}}};
  put_secrets(head, {{"A", "value"}});
  require(head.target == text && head.fields[0].value == text, "a secret changes no destination");
  require(text.contains('\n') || !head.fields[1].value.contains('\n'), "a secret adds no line");
}

}  // namespace

void fuzz(Input& input) {
  const std::string requests = make_messages(input, kRequestLines);
  const std::string replies = make_messages(input, kStatusLines);
  const Inspected seen = inspect_whole_and_split(input, requests, replies);
  if (seen.protocol != Protocol::kHttp) {
    require(requests.starts_with(seen.passed), "what is not HTTP goes on untouched");
  } else if (!seen.refused) {
    const Inspected again = inspect(seen.passed, seen.passed.size(), replies);
    require(!again.refused && again.hosts == seen.hosts && again.passed == seen.passed,
            "what goes on is read again as the same requests");
  }
  put_secret_somewhere(input);
}

}  // namespace mayfly::fuzz
