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

  Task<std::optional<protocol::guest::Message>> next_file_part() override {
    std::optional<protocol::guest::Message> part;
    if (!content_.empty()) {
      part = protocol::guest::Data{take_chunk(content_)};
    } else if (!files_.empty()) {
      part = protocol::guest::File{.path = files_.front().path};
      content_ = files_.front().content;
      files_ = files_.subspan(1);
    }
    co_return part;
  }

  Task<protocol::guest::Message> next_input() override {
    protocol::guest::Message message = protocol::guest::StdinEnd();
    if (!stdin_.empty()) {
      message = protocol::guest::Stdin{take_chunk(stdin_)};
    }
    co_return message;
  }

 private:
  static std::string take_chunk(std::string_view& bytes) {
    std::string chunk(bytes.substr(0, protocol::kChunkSize));
    bytes.remove_prefix(chunk.size());
    return chunk;
  }

  std::span<const InputFile> files_;
  std::string_view content_;
  std::string_view stdin_;
};

}  // namespace mayfly::agent
