// mayfly-stand-in: takes the place of mayfly-vmm and its guest in `mayfly bench --only scale`.
//
// It speaks both protocols, holds the files that it is given, writes real layers and outlives its
// agent. It has no VM, and discards the code that it is sent.

#include "bench/stand_in.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <list>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "protocol/control.h"
#include "protocol/guest.h"
#include "snapshot/layer.h"
#include "snapshot/state.h"

namespace mayfly::bench {
namespace {

namespace control = protocol::control;
namespace guest = protocol::guest;

constexpr std::string_view kLayer = "a stand-in's layer";

template <typename... Types>
bool is_any_of(const guest::Message& message) {
  return (std::holds_alternative<Types>(message) || ...);
}

/// Nothing for a message that is only a part of a request.
std::vector<guest::Message> answer_to(const guest::Message& message) {
  using namespace guest;
  if (is_any_of<Hello, Wake, File, Data, Code, Stdin, StdinEnd, Resize, Done>(message)) {
    return {};
  }
  if (is_any_of<Run, Exec, Cell>(message)) {
    return {Started(), Stdout{std::string(kStandInOutput)}, Exit(), Done()};
  }
  if (is_any_of<Put, Get, Stat, List, Remove, Symlink, Dial>(message)) {
    return {Failure{base::ErrorKind::kInvalid, "a stand-in has no files and no ports"}};
  }
  return {Done()};
}

/// A connection to what would be mayfly-guest.
struct Connection {
  /// Returns false once the agent has closed it.
  bool serve() {
    std::array<char, protocol::kChunkSize> buffer;
    const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (count <= 0) {
      return false;
    }
    frames.feed({buffer.data(), static_cast<std::size_t>(count)});
    std::string reply;
    while (const auto frame = frames.next()) {
      const guest::Message message = guest::decode_message(*frame);
      // The agent finds out whether a guest has booted by sending something other than Hello.
      if (!std::exchange(is_greeted, true) && !is_any_of<guest::Hello>(message)) {
        append_message(reply, guest::Failure{base::ErrorKind::kInvalid, "Hello comes first"});
      }
      for (const guest::Message& part : answer_to(message)) {
        append_message(reply, part);
      }
    }
    if (!reply.empty()) {
      ::send(socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
      ::shutdown(socket.get(), SHUT_WR);
    }
    return true;
  }

  base::Fd socket;
  protocol::FrameReader frames;
  bool is_greeted = false;
};

/// Writes one page on top of `below`, and returns the index of the new layer.
snapshot::LayerIndex write_layer(const base::Fd& file, const snapshot::LayerIndex& below) {
  const snapshot::LayerIndex index{.kind = below.kind,
                                   .id = snapshot::new_layer_id(),
                                   .parent = below.id,
                                   .size = below.size,
                                   .extents = {{.size = base::kPageSize}}};
  base::write_at(file, 0, std::array<std::byte, base::kPageSize>(), kLayer);
  snapshot::seal_layer(file, index, kLayer);
  return index;
}

class StandIn {
 public:
  explicit StandIn(base::Fd control) : control_(std::move(control)) {}

  void run() {
    do {
      while (serve_what_is_ready()) {
      }
    } while (wait_for_next_agent());
  }

 private:
  /// Returns false once the agent has gone.
  bool serve_what_is_ready() {
    std::vector<pollfd> states = {{control_.get(), POLLIN}};
    for (const Connection& connection : connections_) {
      states.push_back({is_paused_ ? -1 : connection.socket.get(), POLLIN});
    }
    base::retry_interrupted([&] { return ::poll(states.data(), states.size(), -1); });
    std::size_t place = 0;
    connections_.remove_if([&](Connection& connection) {
      return states[++place].revents != 0 && !connection.serve();
    });
    if (states[0].revents == 0) {
      return true;
    }
    std::optional<control::Request> request = control::receive_request(control_);
    if (!request) {
      return false;
    }
    if (auto* connect = std::get_if<control::Connect>(&*request)) {
      connections_.push_back({std::move(connect->stream)});
      return true;
    }
    const control::Reply reply = carry_out(*request);
    try {
      control::send(control_, reply);
      if (std::holds_alternative<control::Outlive>(*request)) {
        // A sandbox gets its network with its first packet, and that cost is to be measured too.
        control::send(control_, control::Reply(control::WantsTaps()));
      }
    } catch (const base::Error&) {
      return false;
    }
    return true;
  }

  control::Done carry_out(control::Request& request) {
    control::Done done;
    if (auto* boot = std::get_if<control::Boot>(&request)) {
      memory_.size = boot->memory_bytes;
      drive_ = std::move(boot->drives.at(0));
    } else if (auto* restore = std::get_if<control::Restore>(&request)) {
      memory_layers_ = std::move(restore->memory_layers);
      drive_ = std::move(restore->drives.at(0));
      taps_ = std::move(restore->taps);
      is_paused_ = restore->paused;
    } else if (auto* files = std::get_if<control::Save>(&request)) {
      save(*files);
    } else if (auto* outlive = std::get_if<control::Outlive>(&request)) {
      base::check(::prctl(PR_SET_PDEATHSIG, 0), "cannot untie the stand-in from its parent");
      outlive_ = std::move(*outlive);
    } else if (auto* replug = std::get_if<control::Replug>(&request)) {
      taps_ = std::move(replug->taps);
    } else if (std::holds_alternative<control::Measure>(request)) {
      done.counters["saves"] = saves_;
    } else if (std::holds_alternative<control::Pause>(request)) {
      is_paused_ = true;
    } else if (std::holds_alternative<control::Resume>(request)) {
      is_paused_ = false;
    }
    return done;
  }

  void save(control::Save& files) {
    if (saves_ == 0 && memory_layers_.empty()) {
      disk_.size = base::file_size(drive_.image, "the image");
    } else if (saves_ == 0) {
      memory_ = snapshot::read_layer_index(memory_layers_.back(), kLayer);
      disk_ = snapshot::read_layer_index(drive_.layers.back(), kLayer);
    }
    memory_.id = files.diff ? memory_.id : snapshot::LayerId::kNone;
    memory_ = write_layer(files.memory_layer, memory_);
    disk_ = write_layer(drive_.private_layer, disk_);
    if (files.sync) {
      base::sync_file(files.memory_layer, kLayer);
      base::sync_file(drive_.private_layer, kLayer);
    }
    drive_.private_layer = std::move(files.next_private_layers.at(0));
    snapshot::write_state(files.state, base::as_text(base::bytes_of(memory_.id)));
    ++saves_;
  }

  bool wait_for_next_agent() {
    if (!outlive_) {
      return false;
    }
    is_paused_ = true;
    connections_.clear();
    pollfd listener{outlive_->listener.get(), POLLIN};
    const auto limit = static_cast<int>(std::chrono::milliseconds(outlive_->patience).count());
    if (base::retry_interrupted([&] { return ::poll(&listener, 1, limit); }) > 0) {
      control_ = base::Fd(::accept4(listener.fd, nullptr, nullptr, SOCK_CLOEXEC));
      return static_cast<bool>(control_);
    }
    save(outlive_->final_save);
    base::write_at(outlive_->receipt, 0, base::bytes_of(saves_), "the receipt");
    return false;
  }

  base::Fd control_;
  std::list<Connection> connections_;
  bool is_paused_ = false;
  std::vector<base::Fd> memory_layers_;
  control::Drive drive_;
  std::vector<base::Fd> taps_;
  std::optional<control::Outlive> outlive_;
  /// Of the newest layers, from the first save on.
  snapshot::LayerIndex memory_{.kind = snapshot::LayerKind::kMemory};
  snapshot::LayerIndex disk_{.kind = snapshot::LayerKind::kDisk};
  std::uint64_t saves_ = 0;
};

}  // namespace
}  // namespace mayfly::bench

int main(int count, char** arguments) {
  using namespace mayfly;
  constexpr int kControl = 3;
  const std::string_view flag = count > 1 ? arguments[1] : "";
  try {
    if (flag == "--cpu-features") {
      std::puts("stand-in");
    } else if (flag == "--control-fd") {
      bench::StandIn(base::Fd(kControl)).run();
    } else {
      base::fail(base::ErrorKind::kInvalid, "this program is a part of mayfly bench --only scale");
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-stand-in: %s\n", error.what());
    return 1;
  }
}
