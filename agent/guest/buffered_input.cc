#include "agent/guest/buffered_input.h"

namespace mayfly::agent {
namespace {

namespace guest = protocol::guest;

std::string take_chunk(std::string_view& bytes) {
  std::string chunk(bytes.substr(0, protocol::kChunkSize));
  bytes.remove_prefix(chunk.size());
  return chunk;
}

}  // namespace

Task<std::optional<guest::Message>> BufferedInput::next_file_part() {
  std::optional<guest::Message> part;
  if (!content_.empty()) {
    part = guest::Data{take_chunk(content_)};
  } else if (!files_.empty()) {
    part = guest::File{.path = files_.front().path};
    content_ = files_.front().content;
    files_ = files_.subspan(1);
  }
  co_return part;
}

Task<guest::Message> BufferedInput::next_input() {
  guest::Message message = guest::StdinEnd();
  if (!stdin_.empty()) {
    message = guest::Stdin{take_chunk(stdin_)};
  }
  co_return message;
}

}  // namespace mayfly::agent
