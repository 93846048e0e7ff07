// One client's HTTP/1.1 exchange, as bytes in and bytes out. Beast parses, out of this header's
// sight.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace mayfly::vmm::firecracker {

inline constexpr std::size_t kMaxHeaderSize = 8192;
inline constexpr std::size_t kDefaultMaxBodySize = 51200;

struct Request {
  std::string method;
  std::string path;
  std::string body;
};

class HttpExchange {
 public:
  /// Returns the JSON of a 200, or nothing for a 204. An exception becomes a 400.
  using Handler = std::function<std::string(const Request&)>;

  HttpExchange(Handler handler, std::size_t max_body_size);
  HttpExchange(HttpExchange&&) noexcept;
  ~HttpExchange();

  void receive(std::string_view bytes) { input_ += bytes; }
  bool has_input() const { return !input_.empty(); }

  /// Serves at most one request, and returns what to send. Nothing means that it needs more bytes.
  std::optional<std::string> next_reply();

  /// Whether the last reply has been given.
  bool finished() const { return finished_; }

 private:
  struct Parser;

  bool parse();
  std::string serve();

  Handler handler_;
  std::size_t max_body_size_;
  std::string input_;
  std::unique_ptr<Parser> parser_;
  bool finished_ = false;
};

}  // namespace mayfly::vmm::firecracker
