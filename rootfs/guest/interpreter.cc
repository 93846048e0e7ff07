#include "rootfs/guest/interpreter.h"

#include <span>
#include <utility>

#include "rootfs/guest/boot.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t kMaxErrorSize = 4 * base::kKiB;

std::string entry_point() { return fmt::format("{}/_mayfly/start.py", kRunFolder); }

std::string frame_of(ChannelFrame type, std::string_view payload) {
  std::string frame;
  protocol::append_frame(frame, {std::to_underlying(type), payload});
  return frame;
}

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
                  .environment = environment_with({}),
                  .has_channel = true};
  command.arguments.insert(command.arguments.end(), preload.begin(), preload.end());
  return command;
}

std::string job_for(const Command& python, bool disk_may_have_changed) {
  std::string lists;
  append_list(lists, std::span(python.arguments).subspan(1));
  append_list(lists, python.environment);
  protocol::append_frame(lists, {.payload = disk_may_have_changed ? "1" : ""});
  return frame_of(ChannelFrame::kJob, lists);
}

Command new_interpreter(Command python) {
  python.arguments.insert(python.arguments.begin() + 1, {entry_point(), "new"});
  python.has_channel = true;
  return python;
}

std::string cell_for(std::string_view code) { return frame_of(ChannelFrame::kCell, code); }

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

protocol::guest::Exit decode_exit(std::string_view payload) {
  return {.code = static_cast<std::uint8_t>(payload.front()),
          .error = std::string(payload.substr(1, kMaxErrorSize))};
}

}  // namespace mayfly::rootfs
