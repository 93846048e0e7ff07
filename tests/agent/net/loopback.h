// A listener on loopback, with or without TLS, and a client that can reach nothing else.
#pragma once

#include "agent/net/dial.h"
#include "agent/net/http_client.h"
#include "agent/net/listener.h"
#include "tests/agent/net/certificate.h"

namespace mayfly::agent {

/// The parameter says whether the listener has TLS.
class Loopback : public testing::TestWithParam<bool> {
 protected:
  /// Serves for as long as `test` runs.
  void run(Task<> test, const Service& service) {
    run_loop(first_of(std::move(test), listener.serve(service, std::nullopt)));
  }

  static Task<Lookup> look_up(Destination) {
    Lookup lookup;
    lookup.found.push_back({Address::from_v4(0x7f000001)});
    co_return lookup;
  }

  static Task<base::Fd> connect(Destination to, std::optional<Address> address) {
    return dial_address(address.value(), to.port, to.text());
  }

  const tests::CertificateFiles files;
  Listener listener{"127.0.0.1:0", GetParam()
                                       ? std::optional(TlsServer(files.certificate, files.key))
                                       : std::nullopt};
  const ServerUrl url{.is_https = GetParam(), .server = {"localhost", listener.port()}};
  const Dialer dialer{.look_up = look_up, .connect = connect};
  HttpClient client{dialer, files.certificate};
};

}  // namespace mayfly::agent
