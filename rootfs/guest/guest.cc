#include "rootfs/guest/guest.h"

#include <unistd.h>

#include <cstdio>
#include <vector>

#include "base/overloaded.h"
#include "rootfs/guest/code_clock.h"
#include "rootfs/guest/dial.h"
#include "rootfs/guest/exec.h"
#include "rootfs/guest/files.h"
#include "rootfs/guest/one_shot.h"
#include "rootfs/guest/reseeders.h"
#include "rootfs/guest/reseeding.h"
#include "rootfs/guest/wake.h"
#include "rootfs/guest/warm_up.h"
#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;
using base::ErrorKind;

template <typename T>
concept AboutAFile = requires(Connection& agent, T request) { serve_file(agent, request); };

template <typename... Types>
bool is_any_of(const wire::Message& message) {
  return (std::holds_alternative<Types>(message) || ...);
}

bool wants_artifacts(const wire::Message& request) {
  const auto* exec = std::get_if<wire::Exec>(&request);
  const auto* cell = std::get_if<wire::Cell>(&request);
  return (exec != nullptr && exec->wants_artifacts) || (cell != nullptr && cell->wants_artifacts);
}

template <typename T>
bool is_for_root(const T& request) {
  if constexpr (requires { request.as_root; }) {
    return request.as_root;
  }
  return false;
}

void report_failure(Connection& agent, const std::exception& error) {
  const auto* ours = dynamic_cast<const base::Error*>(&error);
  agent.go_on_if_unheard();
  agent.send(wire::Failure{ours != nullptr ? ours->kind() : ErrorKind::kSystem, error.what()});
  agent.flush();
  agent.wait_for_hang_up();
}

}  // namespace

void Guest::serve(Connection agent) {
  try {
    try {
      operate(agent);
    } catch (const HungUp&) {
      return;
    } catch (const std::exception& error) {
      report_failure(agent, error);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
}

/// Returns the request.
wire::Message Guest::greet(Connection& agent) {
  // The agent speaks the version of the guest that it restores.
  if (const auto hello = expect<wire::Hello>(agent.receive()); hello.version != wire::kVersion) {
    base::fail(ErrorKind::kInvalid, "this guest speaks version {} of the protocol, not {}",
               wire::kVersion, hello.version);
  }
  wire::Message message = agent.receive();
  auto* wake = std::get_if<wire::Wake>(&message);
  if (wake == nullptr) {
    return message;
  }
  resume(std::move(*wake));
  return agent.receive();
}

void Guest::resume(wire::Wake wake) {
  const std::scoped_lock lock(waking_);
  wake_up(wake, generator_, is_pristine_);
  const bool is_fork = wake.sandbox_id != sandbox_id_;
  sandbox_id_ = std::move(wake.sandbox_id);

  std::vector<Reseeding> awaited;
  if (is_fork && may_have_reseeders()) {
    // The warm interpreter reseeds when it gets its job, and its many mappings are slow to list.
    const pid_t warm = pythons_.waiting();
    for (const pid_t id : processes_in(system_.cgroups.folder())) {
      if (id == warm) {
        continue;
      }
      if (Reseeding process(id); process.has_reseeder() && process.has_other_threads()) {
        awaited.push_back(std::move(process));
      }
    }
  }
  system_.cgroups.thaw();
  for (const Reseeding& process : awaited) {
    process.wait();
  }
}

void Guest::operate(Connection& agent) {
  wire::Message request = greet(agent);
  if (const auto* port = std::get_if<wire::Dial>(&request)) {
    dial(agent, port->port);
    return;
  }
  const bool was_pristine = is_any_of<wire::Prepare, wire::Ping, wire::Freeze, wire::Held>(request)
                                ? is_pristine_.load()
                                : is_pristine_.exchange(false);
  if (!was_pristine &&
      is_any_of<wire::File, wire::Code, wire::Run, wire::Exec, wire::OpenSession, wire::Confine>(
          request)) {
    return_to_workspace();
  }
  if (is_any_of<wire::File, wire::Code, wire::Run>(request)) {
    run_one_shot(agent, std::move(request), system_, pythons_, !was_pristine);
    return;
  }

  const bool has_input = is_any_of<wire::Exec, wire::Cell>(request);
  if (has_input) {
    agent.go_on_if_unheard();
  }
  const auto before = wants_artifacts(request) ? std::optional<Survey>(workspace()) : std::nullopt;
  carry_out(agent, std::move(request));
  if (before) {
    const Survey after(workspace());
    system_.confinement.as_user([&] { send_artifacts(agent, after, *before); });
  }
  agent.send(wire::Done{});
  agent.flush();
  if (has_input) {
    agent.wait_for_hang_up();
  }
}

void Guest::carry_out(Connection& agent, wire::Message request) {
  const base::Overloaded operations{
      [](wire::Ping&) {},
      [](wire::Held& held) { CodeClock::set_back(held.time); },
      [&](wire::Prepare& each) { prepare(each); },
      [&](wire::Freeze& freeze) {
        parking_.drop_unless_forkable();
        system_.cgroups.freeze();
        if (freeze.sync) {
          ::sync();
        }
      },
      [&](wire::Confine& each) { confine(each); },
      [&](wire::Exec& exec) {
        const Cancellations::Ticket ticket(cancellations_, exec.id);
        execute(agent, std::move(exec), ticket.fd(), system_, parking_);
      },
      [&](wire::Cell& cell) {
        const Cancellations::Ticket ticket(cancellations_, cell.id);
        sessions_.run(agent, cell, ticket.fd());
      },
      [&](wire::Cancel& cancel) { cancellations_.cancel(cancel.id); },
      [&](wire::OpenSession& open) { sessions_.open(open); },
      [&](wire::CloseSession& close) { sessions_.close(close.session); },
      [&]<typename T>(T& other) {
        if constexpr (AboutAFile<T>) {
          const auto serve = [&] { serve_file(agent, other); };
          is_for_root(other) ? serve() : system_.confinement.as_user(serve);
        } else {
          fail_out_of_order(request);
        }
      },
  };
  std::visit(operations, request);
}

void Guest::prepare(const wire::Prepare& request) {
  const Account account = find_account(request.profile.user);
  adopt_defaults(request.profile, account);
  system_.confinement.run_as(account);
  link_reseeder_into_pythons();
  if (request.warmth != wire::Warmth::kNone) {
    warm_page_cache(system_);
    pythons_.warm_up(request.preload, request.warmth == wire::Warmth::kFull);
  }
  system_.cgroups.keep_spare();
  settle();
}

void Guest::confine(const wire::Confine& request) {
  const bool was_free = !system_.confinement.in_force();
  system_.confinement.impose(request.writable);
  // Their cells would still write anywhere.
  if (was_free) {
    sessions_.close_all();
  }
}

}  // namespace mayfly::rootfs
