#include "agent/sandbox/previews.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/guest/guest_request.h"
#include "agent/net/digest.h"
#include "agent/net/listener.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent {

std::string PreviewName::label() const { return fmt::format("{}-{}", port, sandbox_id); }

std::string PreviewName::loopback_name() const {
  return fmt::format("preview-{}.localhost", sha256(label()).substr(0, 16));
}

std::optional<PreviewName> preview_named(std::string_view host) {
  const std::string label = base::fold(host.substr(0, host.find_first_of(".:")));
  const std::size_t digits = label.find_first_not_of("0123456789");
  if (digits == 0 || digits == label.npos || !label.substr(digits).starts_with("-sb-")) {
    return std::nullopt;
  }
  return PreviewName{label.substr(digits + 1), port_numbered(label.substr(0, digits)).value_or(0)};
}

bool is_loopback_host(std::string_view host) {
  // The port may be any, since a tunnel may lead here.
  if (const std::size_t colon = host.rfind(':');
      colon != host.npos && port_numbered(host.substr(colon + 1))) {
    host = host.substr(0, colon);
  }
  std::string name = base::fold(host);
  if (name.ends_with('.')) {
    name.pop_back();
  }
  in_addr address{};
  return name == "localhost" || name == "[::1]" ||
         (::inet_pton(AF_INET, name.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

std::optional<std::uint16_t> port_numbered(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc() || end != text.end() || port == 0) {
    return std::nullopt;
  }
  return port;
}

using base::ErrorKind;

static_assert(ConcurrencyLimiter::kServedPerSandbox < Sandbox::kMaxUses);
static_assert(ConcurrencyLimiter::kInAll < Listener::kMaxConnections);

Task<> visit_port(const Caller& caller, Sandbox& sandbox, std::uint16_t port, const Visit& visit) {
  const Sandbox::Use use = co_await sandbox.use(caller);
  RawChannel channel = co_await dial_guest(*use.vm(), port);
  co_await use.vm()->during(visit(channel));
}

struct Previews::Loopback {
  std::string tenant;
  /// Until it listens, this is the port that it asks for.
  std::uint16_t port = 0;
  bool listens = false;
  Failure ending;
  Signal changed;
  Deadline stop;
};

Task<> Previews::during(Server server, Task<> owner) {
  server_ = std::move(server);
  for (const auto& [id, sandbox] : sandboxes_.all()) {
    if (!sandbox->record().ports.empty()) {
      tasks_.start(reopen(sandbox));
    }
  }
  return tasks_.during(std::move(owner));
}

Task<Preview> Previews::open(const Caller& caller, SandboxRef sandbox, std::uint16_t port) {
  const KeyedMutex::Lock lock = co_await changing_.lock(sandbox->record().id);
  co_return co_await do_open(caller, sandbox, port);
}

Task<> Previews::close(const Caller& caller, SandboxRef sandbox, std::uint16_t port) {
  const KeyedMutex::Lock lock = co_await changing_.lock(sandbox->record().id);
  if (!sandbox->record().ports.contains(port)) {
    base::fail(ErrorKind::kNotFound, "the sandbox's port {} is not open", port);
  }
  // The change may be stored even if amend() throws.
  const base::ScopeExit end_visits([this] { closed_.notify(); });
  Sandbox::Amendment change = [port](SandboxRecord& next, base::Json& details) {
    next.ports.erase(port);
    details["port"] = port;
  };
  co_await sandbox->use_exclusively(&Sandbox::amend, caller, "preview.close", std::move(change));
  stop_listening({sandbox->record().id, port});
}

/// Opening an open port finds its URL, and gives it a loopback port if it has none in this agent.
Task<std::vector<Preview>> Previews::list(SandboxRef sandbox) {
  const KeyedMutex::Lock lock = co_await changing_.lock(sandbox->record().id);
  const Caller actor = sandbox->record().actor();
  const std::map<std::uint16_t, std::uint16_t> ports = sandbox->record().ports;
  std::vector<Preview> previews;
  for (const auto& [port, host_port] : ports) {
    Preview preview = co_await do_open(actor, sandbox, port);
    previews.push_back(std::move(preview));
  }
  co_return previews;
}

Task<> Previews::visit(PreviewName name, const Visit& visit) {
  const SandboxRef sandbox = sandboxes_.find_for_anyone(name.sandbox_id);
  const bool is_open = sandbox && sandbox->record().ports.contains(name.port);
  if (!is_open && !(sandbox && name.port != 0 && services_.config.preview_all_ports)) {
    base::fail(ErrorKind::kNotFound,
               "there is no such preview: its port is not open, or its sandbox has gone. Open one "
               "with POST /v1/sandboxes/{{id}}/ports");
  }
  bool has_arrived = false;
  const Visit noted = [&](RawChannel& channel) {
    has_arrived = true;
    return visit(channel);
  };
  const Caller visitor = sandbox->record().actor();
  Task<> admitted = limiter_.admit(visitor.tenant, name.sandbox_id,
                                   visit_port(visitor, *sandbox, name.port, noted));
  if (is_open) {
    admitted = first_of(std::move(admitted), until_closed(*sandbox, name.port));
  }
  try {
    co_await std::move(admitted);
  } catch (const base::Error& error) {
    // These reasons may quote the guest's console, which is for its owner alone.
    if (sandbox->status() == SandboxStatus::kFailed) {
      base::fail(ErrorKind::kConflict, "the sandbox has failed. GET /v1/sandboxes/{{id}} says why");
    }
    if (error.kind() == ErrorKind::kGuestFailed && !has_arrived) {
      base::fail(error.kind(), "the sandbox's port {} took no connection. The proxy route says why",
                 name.port);
    }
    // These may show the tenant's name or the host's paths.
    if (error.kind() == ErrorKind::kOverLimit) {
      base::fail(error.kind(), "the preview is over a limit on requests or memory. Try again");
    }
    if (error.kind() == ErrorKind::kSystem || error.kind() == ErrorKind::kCorrupt) {
      base::fail(error.kind(), "the sandbox cannot be reached. The proxy route says why");
    }
    throw;
  }
}

Task<> Previews::until_closed(const Sandbox& sandbox, std::uint16_t port) {
  while (sandbox.record().ports.contains(port)) {
    co_await closed_.wait();
  }
  base::fail(ErrorKind::kNotFound, "the preview of port {} has been closed", port);
}

Task<Preview> Previews::do_open(const Caller& caller, SandboxRef sandbox, std::uint16_t port) {
  Preview preview{.port = port};
  const PreviewName name{sandbox->record().id, preview.port};
  const auto& ports = sandbox->record().ports;
  const bool is_new = !ports.contains(name.port);
  if (is_new && ports.size() >= kMaxPerSandbox) {
    base::fail(ErrorKind::kOverLimit, "the sandbox has its limit of {} open ports. Close one first",
               kMaxPerSandbox);
  }
  const base::ScopeExit undo_unless_stored([&] {
    if (!ports.contains(name.port)) {
      stop_listening(name);
    }
  });

  std::uint16_t host_port = 0;
  if (const std::string& domain = services_.config.preview_domain; domain.empty()) {
    host_port = co_await loopback_port(sandbox, name);
    preview.url = fmt::format("http://127.0.0.1:{}", host_port);
  } else {
    preview.url = fmt::format("https://{}.{}", name.label(), domain);
  }

  const bool has_moved = !is_new && host_port != 0 && host_port != ports.at(name.port);
  if (is_new || (has_moved && sandbox->status() != SandboxStatus::kFailed)) {
    Sandbox::Amendment change = [&](SandboxRecord& next, base::Json& details) {
      next.ports[name.port] = host_port;
      details["port"] = name.port;
      details["url"] = preview.url;
    };
    std::string action = is_new ? "preview.open" : "preview.move";
    co_await sandbox->use_exclusively(&Sandbox::amend, caller, std::move(action),
                                      std::move(change));
  }
  co_return preview;
}

// The loopback ports.

Task<std::uint16_t> Previews::loopback_port(SandboxRef sandbox, PreviewName name) {
  const auto found = loopbacks_.find(name);
  const bool is_new = found == loopbacks_.end();
  const auto loopback = is_new ? std::make_shared<Loopback>() : found->second;
  if (is_new) {
    loopback->tenant = sandbox->record().tenant;
    const std::size_t own = std::ranges::count(
        loopbacks_, loopback->tenant, [](const auto& entry) { return entry.second->tenant; });
    if (loopbacks_.size() >= kMaxLoopbackPorts || own >= kMaxLoopbackPorts / 2) {
      base::fail(ErrorKind::kOverLimit,
                 "an agent can have {} previews on loopback ports, and a tenant half of them. "
                 "Close one, or set preview-domain",
                 kMaxLoopbackPorts);
    }
    const auto& ports = sandbox->record().ports;
    loopback->port = ports.contains(name.port) ? ports.at(name.port) : 0;
    loopbacks_[name] = loopback;
    tasks_.start(keep_listening(sandbox, name, loopback));
  }
  while (!loopback->listens && !loopback->ending) {
    co_await loopback->changed.wait();
  }
  rethrow(loopback->ending);
  co_return loopback->port;
}

Task<> Previews::keep_listening(SandboxRef sandbox, PreviewName name,
                                std::shared_ptr<Loopback> loopback) {
  Task<> listening = services_.dialer.listen(
      loopback->port,
      [&](std::uint16_t port) {
        loopback->port = port;
        loopback->listens = true;
        loopback->changed.notify();
      },
      [this, name, tenant = loopback->tenant](Stream client) {
        return serve(tenant, name, std::move(client));
      });
  Task<> unwanted = first_of(loopback->stop.passed(), sandbox->until_deleted());
  const Failure failure = co_await failure_of(first_of(std::move(listening), std::move(unwanted)));

  loopback->ending = failure.value_or(base::Error(ErrorKind::kNotFound, "the sandbox has gone"));
  loopback->changed.notify();
  // The port may have been opened anew meanwhile.
  if (const auto found = loopbacks_.find(name);
      found != loopbacks_.end() && found->second == loopback) {
    loopbacks_.erase(found);
  }
}

Task<> Previews::serve(std::string tenant, PreviewName name, Stream client) {
  if (connections_.size() < kMaxLoopbackConnections &&
      connections_.count(tenant) < kMaxLoopbackConnections / 2) {
    const auto place = connections_.insert(std::move(tenant));
    const base::ScopeExit leave([&] { connections_.erase(place); });
    co_await server_(std::move(name), std::move(client));
  }
}

void Previews::stop_listening(const PreviewName& name) {
  if (const auto entry = loopbacks_.extract(name)) {
    entry.mapped()->stop.set({});
  }
}

}  // namespace mayfly::agent
