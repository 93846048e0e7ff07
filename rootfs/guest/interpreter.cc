#include "rootfs/guest/interpreter.h"

#include <span>
#include <utility>

#include "rootfs/guest/boot.h"

namespace mayfly::rootfs {
namespace {

std::string entry_point() { return fmt::format("{}/_mayfly/start.py", kRunFolder); }

void append_list(std::string& out, std::span<const std::string> strings) {
  std::string list;
  for (const std::string& each : strings) {
    protocol::append_frame(list, {.payload = each});
  }
  protocol::append_frame(out, {.payload = list});
}

}  // namespace

Command warm_interpreter(const std::vector<std::string>& preload) {
  Command command{.arguments = {"python3", entry_point(), "warm"},
                  .environment = environment_with({})};
  command.arguments.insert(command.arguments.end(), preload.begin(), preload.end());
  return command;
}

std::string job_for(const Command& python) {
  std::string lists;
  append_list(lists, std::span(python.arguments).subspan(1));
  append_list(lists, python.environment);
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(ChannelFrame::kJob), lists});
  return frame;
}

Command new_interpreter(Command python) {
  python.arguments.insert(python.arguments.begin() + 1, {entry_point(), "new"});
  return python;
}

protocol::guest::Result decode_result(std::string_view payload) {
  protocol::FrameReader list;
  list.feed(payload);
  protocol::guest::Result result;
  while (const auto type = list.next()) {
    if (const auto data = list.next()) {
      result.formats.emplace(type->payload, data->payload);
    }
  }
  return result;
}

}  // namespace mayfly::rootfs
