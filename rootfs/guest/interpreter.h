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
  kReady,   ///< The warm interpreter waits for its job.
  kJob,     ///< To it: a list of the arguments after `python3`, then a list of the environment.
  kResult,  ///< A list of MIME types, each followed by its data.
  kExit,    ///< One byte, the exit code. The process stays, since its teardown takes long.
};

/// An interpreter that imports these modules, and then waits for a job.
Command warm_interpreter(const std::vector<std::string>& preload);

/// The frame that has the warm interpreter do what `python` would.
std::string job_for(const Command& python);

/// Does what `python` would, and reports results as well.
Command new_interpreter(Command python);

protocol::guest::Result decode_result(std::string_view payload);

}  // namespace mayfly::rootfs
