#include "tests/agent/fake/fake_guest.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "agent/async/failure.h"
#include "base/scope_exit.h"
#include "protocol/parking.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;
using base::ErrorKind;

constexpr int kKilledCode = 137;
constexpr int kTimedOutCode = 124;
constexpr int kUnknownCommandCode = 127;

Task<> send_message(Stream& stream, guest::Message message) {
  std::string bytes;
  guest::append_message(bytes, message);
  co_await stream.write(bytes);
}

Task<> send_messages(Stream& stream, std::vector<guest::Message> messages) {
  for (const guest::Message& message : messages) {
    co_await send_message(stream, message);
  }
}

Task<guest::Message> receive_message(Stream& stream) {
  const auto frame = co_await stream.read_frame();
  if (!frame) {
    base::fail(ErrorKind::kInvalid, "the agent closed the connection");
  }
  co_return guest::decode_message(*frame);
}

std::string in_workspace(const std::string& path) {
  return path.starts_with('/') ? path : "/workspace/" + path;
}

std::string as_folder(const std::string& path) { return path.ends_with('/') ? path : path + '/'; }

std::pair<std::string, std::string> first_word_and_rest(const std::string& text) {
  const std::size_t space = text.find(' ');
  return {text.substr(0, space), space == std::string::npos ? "" : text.substr(space + 1)};
}

}  // namespace

Task<std::string> FakeProcess::read() {
  while (unread.empty() && has_input) {
    const auto frame = co_await stream.read_frame();
    const guest::Message message = frame ? guest::decode_message(*frame) : guest::StdinEnd();
    has_input = !std::holds_alternative<guest::StdinEnd>(message);
    if (const auto* input = std::get_if<guest::Stdin>(&message)) {
      unread = input->bytes;
    }
  }
  co_return std::exchange(unread, "");
}

Task<std::optional<std::string>> FakeProcess::read_line() {
  std::string line;
  while (!line.contains('\n')) {
    const std::string more = co_await read();
    if (more.empty()) {
      co_return std::nullopt;
    }
    line += more;
  }
  unread = line.substr(line.find('\n') + 1);
  co_return line.substr(0, line.find('\n'));
}

Task<> FakeProcess::print(std::string text) {
  return send_message(stream, guest::Stdout{std::move(text)});
}

Task<> FakeProcess::print_error(std::string text) {
  return send_message(stream, guest::Stderr{std::move(text)});
}

Task<int> fake_shell(FakeProcess& process) {
  const auto [name, argument] = first_word_and_rest(process.command);
  if (name == "echo") {
    co_await process.print(argument + "\n");
  } else if (name == "printenv") {
    co_await process.print(process.env[argument] + "\n");
  } else if (name == "cat" && argument.empty()) {
    while (process.has_input) {
      std::string input = co_await process.read();
      co_await process.print(std::move(input));
    }
  } else if (name == "cat") {
    const auto file = process.files.find(in_workspace(argument));
    if (file == process.files.end()) {
      co_return 1;
    }
    co_await process.print(file->second);
  } else if (name == "write") {
    const auto [path, text] = first_word_and_rest(argument);
    process.files[in_workspace(path)] = text;
  } else if (name == "sleep") {
    co_await sleep_for(std::chrono::seconds(std::stoi(argument)));
  } else {
    co_return name == "exit" ? std::stoi(argument) : kUnknownCommandCode;
  }
  co_return 0;
}

void FakeGuest::set_paused(bool paused) {
  is_paused_ = paused;
  changed_.notify();
}

Task<> FakeGuest::serve(Stream stream) {
  while (is_paused_ || hangs) {
    co_await changed_.wait();
  }
  const Failure failure = co_await failure_of(operate(stream));
  if (failure) {
    guest::Message refusal = guest::Failure{failure->kind(), failure->what()};
    co_await send_message(stream, std::move(refusal));
  }
}

Task<> FakeGuest::operate(Stream& stream) {
  Message request = co_await receive_message(stream);
  if (!std::holds_alternative<guest::Hello>(request)) {
    base::fail(ErrorKind::kInvalid, "a connection must start with Hello");
  }
  request = co_await receive_message(stream);
  if (const auto* wake = std::get_if<guest::Wake>(&request)) {
    sandbox_id = wake->sandbox_id;
    woken_at = wake->now;
    is_frozen_ = false;
    changed_.notify();
    request = co_await receive_message(stream);
  }
  EXPECT_NE(sandbox_id, "") << "the agent used a guest that it had not woken";
  co_await carry_out(stream, std::move(request));
}

Task<> FakeGuest::carry_out(Stream& stream, Message request) {
  if (const auto* file = std::get_if<guest::Put>(&request)) {
    return put(stream, *file);
  }
  if (const auto* command = std::get_if<guest::Exec>(&request)) {
    return exec(stream, *command);
  }
  if (const auto* cell = std::get_if<guest::Cell>(&request)) {
    if (!memory.sessions.contains(cell->session)) {
      base::fail(ErrorKind::kNotFound, "there is no such session");
    }
    return exec(stream, {.id = cell->id, .command = cell->code, .timeout = cell->timeout});
  }
  if (std::holds_alternative<guest::File>(request) ||
      std::holds_alternative<guest::Code>(request) || std::holds_alternative<guest::Run>(request)) {
    return run(stream, std::move(request));
  }
  return send_messages(stream, answer(request));
}

/// For the requests that have no content and start no program.
std::vector<guest::Message> FakeGuest::answer(const Message& request) {
  std::vector<Message> replies;
  if (const auto* get = std::get_if<guest::Get>(&request)) {
    const std::string path = in_workspace(get->path);
    if (describe(path).is_folder) {
      base::fail(ErrorKind::kIsAFolder, "{} is a folder", path);
    }
    replies.emplace_back(describe(path));
    for (std::size_t at = 0; at < files[path].size(); at += protocol::kChunkSize) {
      replies.emplace_back(guest::Data{files[path].substr(at, protocol::kChunkSize)});
    }
  } else if (const auto* stat = std::get_if<guest::Stat>(&request)) {
    replies.emplace_back(describe(in_workspace(stat->path)));
  } else if (const auto* list = std::get_if<guest::List>(&request)) {
    const std::string folder = as_folder(in_workspace(list->path));
    std::set<std::string> names;
    for (const auto& [path, content] : files) {
      if (path.starts_with(folder)) {
        const std::string name = path.substr(folder.size());
        names.insert(list->recursive ? name : name.substr(0, name.find('/')));
      }
    }
    for (const std::string& name : names) {
      guest::Entry entry = describe(folder + name);
      entry.name = name;
      replies.emplace_back(entry);
    }
  } else if (const auto* remove = std::get_if<guest::Remove>(&request)) {
    const std::string path = in_workspace(remove->path);
    describe(path);
    std::erase_if(
        files, [&](const auto& file) { return (file.first + '/').starts_with(as_folder(path)); });
  } else if (const auto* cancel = std::get_if<guest::Cancel>(&request)) {
    if (running_.contains(cancel->id)) {
      running_[cancel->id].set({});
    }
  } else if (const auto* open = std::get_if<guest::OpenSession>(&request)) {
    memory.sessions.insert(open->session);
  } else if (const auto* close = std::get_if<guest::CloseSession>(&request)) {
    memory.sessions.erase(close->session);
  } else if (const auto* confine = std::get_if<guest::Confine>(&request)) {
    memory.writable = confine->writable;
  } else if (const auto* held = std::get_if<guest::Held>(&request)) {
    time_held += held->time;
  } else if (std::holds_alternative<guest::Freeze>(request)) {
    is_frozen_ = true;
  } else if (!std::holds_alternative<guest::Ping>(request) &&
             !std::holds_alternative<guest::Prepare>(request)) {
    base::fail(ErrorKind::kInvalid, "the fake guest does not serve message {}", request.index());
  }
  replies.emplace_back(guest::Done());
  return replies;
}

guest::Entry FakeGuest::describe(const std::string& path) const {
  const std::string name = path.substr(path.rfind('/') + 1);
  if (files.contains(path)) {
    return {.name = name, .size = files.at(path).size(), .mode = 0644};
  }
  const auto next = files.lower_bound(as_folder(path));
  if (next == files.end() || !next->first.starts_with(as_folder(path))) {
    base::fail(ErrorKind::kFileNotFound, "there is no {}", path);
  }
  return {.name = name, .is_folder = true, .mode = 0755};
}

Task<> FakeGuest::put(Stream& stream, guest::Put request) {
  const std::string path = in_workspace(request.path);
  const auto holds_it = [&](const std::string& folder) {
    return path.starts_with(as_folder(folder));
  };
  if (memory.writable && !request.as_root && std::ranges::none_of(*memory.writable, holds_it)) {
    base::fail(ErrorKind::kFileDenied, "{} is not writable", path);
  }
  std::string content;
  Message part = co_await receive_message(stream);
  while (const auto* data = std::get_if<guest::Data>(&part)) {
    content += data->bytes;
    part = co_await receive_message(stream);
  }
  while (is_paused_) {
    co_await changed_.wait();
  }
  std::vector<Message> replies = {guest::Entry{.is_folder = true}, guest::Done()};
  if (!request.is_folder) {
    files[path] = content;
    replies.front() = describe(path);
  }
  co_await send_messages(stream, std::move(replies));
}

Task<> FakeGuest::run(Stream& stream, Message first) {
  FakeProcess process{stream, files};
  std::string path;
  Message part = std::move(first);
  while (!std::holds_alternative<guest::Run>(part)) {
    if (const auto* file = std::get_if<guest::File>(&part)) {
      path = in_workspace(file->path);
      files[path] = "";
    } else if (const auto* data = std::get_if<guest::Data>(&part)) {
      files[path] += data->bytes;
    } else {
      process.command += std::get<guest::Code>(part).bytes;
    }
    part = co_await receive_message(stream);
  }
  process.env = std::get<guest::Run>(part).env;
  co_await run_program(process, "", std::get<guest::Run>(part).timeout);
}

Task<> FakeGuest::exec(Stream& stream, guest::Exec request) {
  if (request.parking == guest::Parking::kPark) {
    memory.parked_command = request.command;
    memory.parked_env = request.env;
    std::vector<Message> replies = {guest::Started(), guest::Result{{{guest::kForkable, ""}}},
                                    guest::Exit(), guest::Done()};
    co_await send_messages(stream, std::move(replies));
    co_return;
  }
  FakeProcess process{stream, files, request.command, request.env};
  if (request.parking == guest::Parking::kUnpark) {
    process.command = std::exchange(memory.parked_command, "");
    process.env = memory.parked_env;
  }
  co_await run_program(process, request.id, request.timeout);
}

Task<> FakeGuest::run_program(FakeProcess& process, std::string id, Clock::duration timeout) {
  Deadline& killed = running_[id];
  const base::ScopeExit forget([&] { running_.erase(id); });
  while (is_frozen_ || is_paused_) {
    co_await changed_.wait();
  }
  co_await send_message(process.stream, guest::Started());
  // The test may replace the program while this runs.
  const FakeProgram program = program_;
  int code = kKilledCode;
  const Clock::duration limit = timeout.count() > 0 ? timeout : Clock::duration::max();
  const bool in_time =
      co_await within(limit, first_of(into(code, program(process)), killed.passed()));
  const guest::Exit exit{.code = static_cast<std::uint8_t>(in_time ? code : kTimedOutCode),
                         .timed_out = !in_time};
  std::vector<Message> replies = {exit, guest::Done()};
  co_await send_messages(process.stream, std::move(replies));
}

}  // namespace mayfly::agent
