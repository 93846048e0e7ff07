// The emulated host has no network, so its agent uses the real machine's through the tunnel.

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/emulated/host_calls.h"
#include "base/json.h"

namespace mayfly::agent::emulated {
namespace {

/// A caller's close waits in the tunnel behind any bytes that the server has not read, so writing
/// them needs a time limit.
constexpr std::chrono::minutes kServerWriteLimit{10};

std::string request_for(const Destination& destination, const std::optional<Address>& address) {
  base::Json request = {{"host", destination.host}, {"port", destination.port}};
  if (address) {
    request["address"] = address->text();
  }
  return base::to_cbor(request);
}

Destination destination_in(const base::Value& request) {
  const auto host = canonical_host(request["host"].string());
  if (!host) {
    request["host"].reject("is neither a name nor an address");
  }
  return {*host, request["port"].integer<std::uint16_t>()};
}

Address address_in(const base::Value& text) {
  const auto address = Address::parse(text.string());
  if (!address) {
    text.reject("is not an address");
  }
  return *address;
}

std::string encode_lookup(const Lookup& lookup) {
  base::Json found = base::Json::array();
  for (const auto& [address, owner] : lookup.found) {
    found.push_back({{"address", address.text()}, {"owner", std::to_underlying(owner)}});
  }
  return base::to_cbor({{"found", found}, {"by_proxy", lookup.by_proxy}});
}

Lookup decode_lookup(std::string_view bytes) {
  const auto answer = base::Value::parse_cbor(bytes, "a lookup");
  Lookup lookup{.by_proxy = answer["by_proxy"].boolean()};
  for (const base::Value& each : answer["found"].items()) {
    lookup.found.push_back(
        {address_in(each["address"]),
         static_cast<ResolvedAddress::Owner>(each["owner"].integer<std::uint8_t>())});
  }
  return lookup;
}

// Inside.

Task<Lookup> request_look_up(Tunnel& tunnel, Destination destination) {
  Stream stream = tunnel.dial();
  const std::string request = request_for(destination, {});
  const std::string answer = co_await call_host(stream, HostCall::kLookUp, request);
  co_return decode_lookup(answer);
}

Task<UpstreamProxy> request_socket(Tunnel& tunnel, std::string request) {
  Stream stream = tunnel.dial();
  UpstreamProxy connection;
  connection.authorization = co_await call_host(stream, HostCall::kConnect, std::move(request));
  // The server's bytes are held back until this one, or they could be read along with the answer.
  co_await stream.write("!");
  connection.socket = stream.release();
  co_return connection;
}

Task<base::Fd> request_connect(Tunnel& tunnel, Destination destination,
                               std::optional<Address> address) {
  UpstreamProxy connection = co_await request_socket(tunnel, request_for(destination, address));
  co_return std::move(connection.socket);
}

Task<> nothing_more() { co_return; }

/// The first client may arrive before the port's number does.
Task<> serve_once_told(Stream client, const Service& service, const bool& has_port, Signal& told) {
  while (!has_port) {
    co_await told.wait();
  }
  co_await service(std::move(client));
}

Task<> request_listen(Tunnel& tunnel, std::uint16_t port,
                      std::function<void(std::uint16_t)> listening, Service service) {
  bool has_port = false;
  Signal told;
  const Service admit = [&](Stream client) {
    return serve_once_told(std::move(client), service, has_port, told);
  };
  const Progress on_port = [&](const std::string& text) {
    listening(std::stoi(text));
    has_port = true;
    told.notify();
    return nothing_more();
  };
  const std::uint32_t listener_id = tunnel.new_listener_id();
  const std::string request = base::to_cbor({{"port", port}, {"listener", listener_id}});
  Stream stream = tunnel.dial();
  Failure failure;
  std::string unused;
  co_await first_of(
      tunnel.serve_listener(listener_id, admit),
      attempt(into(unused, call_host(stream, HostCall::kListen, request, on_port)), failure));
  if (!has_port) {
    rethrow(failure);
  }
  // The link has closed, and the agent is about to stop.
  co_await until_cancelled();
}

// Outside.

/// A caller sends nothing while it waits for an answer, so until then this means that it has left.
Task<> until_caller_sends_or_closes(Stream& caller) { co_await caller.read(1); }

Task<> copy_to_server(Stream& caller, Stream& server) {
  for (bool open = true; open;) {
    const std::string_view bytes = co_await caller.read();
    open = !bytes.empty();
    if (open) {
      open = co_await server.write_within(kServerWriteLimit, bytes);
    }
  }
  server.shut_down(SHUT_WR);
  caller.shut_down(SHUT_RD);
  // This then returns once either the server has ended too or the caller has closed.
  co_await caller.until_hung_up();
}

Task<> copy_to_caller(Stream& server, Stream& caller) {
  co_await copy_stream(server, caller);
  co_await until_cancelled();
}

Task<> connect_as_requested(const base::Value& request, const Dialer& dialer, UpstreamProxy& made) {
  if (request.find("proxy")) {
    made = co_await dialer.connect_to_proxy();
    co_return;
  }
  const Destination destination = destination_in(request);
  const std::optional<Address> address = request.find("address").transform(address_in);
  made.socket = co_await dialer.connect(destination, address);
}

Task<> answer_connect(Stream& caller, base::Value request, const Dialer& dialer) {
  UpstreamProxy made;
  co_await first_of(connect_as_requested(request, dialer, made),
                    until_caller_sends_or_closes(caller));
  if (!made.socket) {
    co_return;
  }
  Stream server(std::move(made.socket));
  server.send_without_delay();
  co_await send_frame(caller, HostCall::kDone, made.authorization);
  co_await until_caller_sends_or_closes(caller);
  co_await first_of(copy_to_server(caller, server), copy_to_caller(server, caller));
}

Task<> answer_look_up(Stream& caller, base::Value request, const Dialer& dialer) {
  const Destination destination = destination_in(request);
  const Lookup lookup = co_await dialer.look_up(destination);
  co_await send_frame(caller, HostCall::kDone, encode_lookup(lookup));
}

Task<> tell_port(Stream& caller, const std::optional<std::uint16_t>& port, Signal& known) {
  while (!port) {
    co_await known.wait();
  }
  co_await send_frame(caller, HostCall::kProgress, std::to_string(*port));
}

Task<> answer_listen(Stream& caller, base::Value request, const Dialer& dialer, Tunnel& tunnel) {
  const auto wanted = request["port"].integer<std::uint16_t>();
  const auto listener_id = request["listener"].integer<std::uint32_t>(1);
  std::optional<std::uint16_t> port;
  Signal known;
  const std::function<void(std::uint16_t)> listening = [&](std::uint16_t chosen) {
    port = chosen;
    known.notify();
  };
  const Service forward = [&](Stream client) {
    return tunnel.forward(std::move(client), listener_id);
  };
  co_await both(dialer.listen(wanted, listening, forward), tell_port(caller, port, known));
}

}  // namespace

Dialer dialer_through(Tunnel& tunnel) {
  return {.look_up = std::bind_front(request_look_up, std::ref(tunnel)),
          .connect = std::bind_front(request_connect, std::ref(tunnel)),
          .listen = std::bind_front(request_listen, std::ref(tunnel)),
          .connect_to_proxy =
              std::bind_front(request_socket, std::ref(tunnel), base::to_cbor({{"proxy", true}}))};
}

Task<> answer_network_call(Stream& caller, HostCall type, std::string text, const Dialer& dialer,
                           Tunnel& tunnel) {
  const auto request = base::Value::parse_cbor(text, "the emulated host's request");
  if (type == HostCall::kConnect) {
    co_await answer_connect(caller, request, dialer);
  } else if (type == HostCall::kLookUp) {
    co_await first_of(answer_look_up(caller, request, dialer),
                      until_caller_sends_or_closes(caller));
  } else {
    co_await first_of(answer_listen(caller, request, dialer, tunnel),
                      until_caller_sends_or_closes(caller));
  }
}

}  // namespace mayfly::agent::emulated
