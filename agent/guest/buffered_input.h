// The Input of a call whose files and stdin are already in memory.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "agent/guest/call_io.h"

namespace mayfly::agent {

struct InputFile {
  std::string path;
  std::string content;
};

/// It does not copy its arguments, so they must outlive it.
class BufferedInput : public Input {
 public:
  explicit BufferedInput(std::string_view stdin_bytes = {}, std::span<const InputFile> files = {})
      : files_(files), stdin_(stdin_bytes) {}

  Task<std::optional<protocol::guest::Message>> next_file_part() override;
  Task<protocol::guest::Message> next_input() override;

 private:
  std::span<const InputFile> files_;
  std::string_view content_;
  std::string_view stdin_;
};

}  // namespace mayfly::agent
