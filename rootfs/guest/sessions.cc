#include "rootfs/guest/sessions.h"

#include "base/scope_exit.h"
#include "rootfs/guest/background.h"
#include "rootfs/guest/interpreter.h"
#include "rootfs/guest/relay.h"
#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;
using base::ErrorKind;

constexpr std::size_t kMaxSessions = 32;
constexpr std::chrono::seconds kPatienceWithInterrupt(2);

wire::Exit exit_of_cell(const Relay& relay, Relay::Stop stop) {
  wire::Exit exit = relay.exit().value_or(wire::Exit{.code = kKilledCode});
  if (!relay.exit()) {
    exit.error = "the session has ended: it was killed, since an interrupt did not stop the cell";
  } else if (!relay.exit_was_reported()) {
    exit.error = fmt::format("the session has ended: its interpreter exited with {}", exit.code);
  }
  if (stop == Relay::Stop::kTimedOut) {
    exit.code = kTimedOutCode;
    exit.timed_out = true;
  }
  return exit;
}

}  // namespace

void Sessions::open(const wire::OpenSession& request) {
  reserve_place();
  const base::ScopeExit release([this] {
    const std::scoped_lock lock(mutex_);
    --opening_;
  });
  const auto session = std::make_shared<Session>(Session{pythons_.start_session(request.env)});
  session->outputs = drop_output_of(*session->python);
  const std::scoped_lock lock(mutex_);
  if (!sessions_.emplace(request.session, session).second) {
    base::fail(ErrorKind::kConflict, "the session {:.100} is open already", request.session);
  }
}

void Sessions::close(const std::string& id) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Session> session = find(id);
  sessions_.erase(id);
  lock.unlock();
  session->python->kill();
}

void Sessions::close_all() {
  std::unique_lock lock(mutex_);
  const auto closed = std::exchange(sessions_, {});
  lock.unlock();
  for (const auto& [id, session] : closed) {
    session->python->kill();
  }
}

void Sessions::run(Connection& agent, const wire::Cell& cell, int cancelled) {
  std::string frame = cell_for(cell.code);
  const std::shared_ptr<Session> session = begin_cell(cell.session);
  bool goes_on = false;
  const base::ScopeExit end([&] { end_cell(cell.session, *session, goes_on); });
  const bool disk_was_full = disk_is_full();

  Relay relay(agent, *session->python);
  relay.tell(std::move(frame));
  agent.send(wire::Started{});
  const Relay::Stop stop = relay.run_until(deadline_for(cell.timeout), cancelled);
  if (stop != Relay::Stop::kEnded) {
    relay.interrupt(kPatienceWithInterrupt);
  }
  const wire::Exit exit = exit_of_cell(relay, stop);
  goes_on = relay.exit_was_reported();
  if (!goes_on) {
    session->python->kill();
  }
  relay.carry_what_is_left();
  relay.remark_on_limits();
  // The result is not marked, or a server's log would mark that of every later cell.
  if (cell.wants_artifacts) {
    remark_on_unfinished_files(relay, *session->python);
  }
  if ((exit.code != 0 || !disk_was_full) && disk_is_full()) {
    relay.remark(kDiskIsFull);
  }
  agent.send(exit);
}

std::shared_ptr<Sessions::Session> Sessions::find(const std::string& id) const {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) {
    base::fail(ErrorKind::kNotFound, "the sandbox has no session {:.100}", id);
  }
  return found->second;
}

void Sessions::reserve_place() {
  const std::scoped_lock lock(mutex_);
  // One that died between cells is kept, to say so to the next, until its place is needed.
  if (sessions_.size() + opening_ >= kMaxSessions &&
      std::erase_if(sessions_, [](const auto& each) {
        return each.second->python->exit_code().has_value();
      }) == 0) {
    base::fail(ErrorKind::kTooLarge, "a sandbox can have {} sessions. Delete one first",
               kMaxSessions);
  }
  ++opening_;
}

std::shared_ptr<Sessions::Session> Sessions::begin_cell(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Session> session = find(id);
  if (std::exchange(session->is_busy, true)) {
    base::fail(ErrorKind::kConflict, "the session {:.100} is running another cell", id);
  }
  auto [output, errors] = system_.leftovers.reclaim(session->outputs);
  session->python->streams().output = std::move(output);
  session->python->streams().errors = std::move(errors);
  return session;
}

void Sessions::end_cell(const std::string& id, Session& session, bool goes_on) {
  const std::scoped_lock lock(mutex_);
  session.outputs = drop_output_of(*session.python);
  session.is_busy = false;
  if (!goes_on) {
    sessions_.erase(id);
  }
}

Leftovers::Id Sessions::drop_output_of(Process& python) {
  Process::Streams& streams = python.streams();
  return system_.leftovers.adopt({std::move(streams.output), std::move(streams.errors)});
}

}  // namespace mayfly::rootfs
