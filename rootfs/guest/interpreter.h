// Starts the Python in rootfs/interpreter/, and speaks over its channel. The other side of all this
// is channel.py.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/guest.h"
#include "rootfs/guest/command.h"

namespace mayfly::rootfs {

/// The types of frame on the channel. A list of strings is a payload of one frame for each.
enum class ChannelFrame : std::uint8_t {
  kReady,   ///< The warm interpreter waits for its job, a session is open, or a cell has begun.
  kJob,     ///< Lists of the arguments after `python3` and of the environment, then job_for's flag.
  kResult,  ///< A list of MIME types, each followed by its data.
  kExit,    ///< The exit code in a byte, then any error. The process stays: its teardown is slow.
  kCell,    ///< The code.
};

/// An interpreter that imports these modules, and then waits for a job.
Command warm_interpreter(const std::vector<std::string>& preload);

/// The frame that has the warm interpreter do what `python` would. With no script, that is a
/// session. If the disk may have changed, it first checks that its modules have not.
std::string job_for(const Command& python, bool disk_may_have_changed);

/// Does what `python` would, and reports results as well.
Command new_interpreter(Command python);

std::string cell_for(std::string_view code);

protocol::guest::Result decode_result(std::string_view payload);

/// The payload is not empty.
protocol::guest::Exit decode_exit(std::string_view payload);

}  // namespace mayfly::rootfs
