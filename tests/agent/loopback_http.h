// An HTTP server on loopback whose answers a test chooses, and a client that can reach it.
#pragma once

#include <functional>
#include <string>

#include <gmock/gmock.h>

#include "agent/async/failure.h"
#include "agent/gateway/host_dialer.h"
#include "agent/net/http_client.h"
#include "agent/net/listener.h"

namespace mayfly::agent {

class LoopbackHttp {
 public:
  using Handler = std::function<Task<HttpReply>(Head head, std::string body)>;

  ServerUrl url(const std::string& path = "") const {
    return ServerUrl::parse(listener_.url() + path, "a test's URL");
  }

  /// Serves for as long as the test's task runs.
  void run(Task<> test, const Handler& handler) {
    const Service service = [&](Stream socket) { return serve(std::move(socket), handler); };
    run_loop(first_of(std::move(test), listener_.serve(service, std::nullopt)));
  }

  const Dialer dialer = host_dialer({}, "");
  HttpClient client{dialer};
  /// How many the server has accepted.
  int connections = 0;

 private:
  Task<> serve(Stream stream, const Handler& handler) {
    ++connections;
    while (true) {
      Parser parser(Parser::Kind::kRequest);
      while (!parser.is_done()) {
        const std::string_view bytes = co_await stream.read();
        if (bytes.empty()) {
          co_return;
        }
        parser.feed(bytes);
      }
      const HttpReply reply = co_await handler(parser.head(), parser.take_body());
      co_await stream.write(fmt::format("HTTP/1.1 {} Whatever\r\nContent-Length: {}\r\n\r\n{}",
                                        reply.status, reply.body.size(), reply.body));
    }
  }

  Listener listener_{"127.0.0.1:0"};
};

inline Task<HttpReply> at_once(HttpReply reply) { co_return reply; }

inline Task<> expect_failure(Task<> task, std::string words) {
  const Failure failure = co_await failure_of(std::move(task));
  EXPECT_THAT(failure ? failure->what() : "it succeeded", testing::HasSubstr(words));
}

}  // namespace mayfly::agent
