#include "vmm/firecracker/listener.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace mayfly::vmm::firecracker {
namespace {

using devices::Watch;

constexpr std::size_t kMaxPathSize = sizeof(sockaddr_un::sun_path) - 1;

base::Fd make_socket(int type) {
  return base::Fd(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/// Binds or connects.
int call_with_path(decltype(::connect) call, const base::Fd& socket, const std::string& path) {
  if (path.size() > kMaxPathSize) {
    errno = ENAMETOOLONG;
    return -1;
  }
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, path.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

/// A live stream socket turns a datagram socket away with another error, and never hears of it.
bool is_abandoned_socket(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
         call_with_path(::connect, make_socket(SOCK_DGRAM), path) < 0 && errno == ECONNREFUSED;
}

base::Fd listen_at(const std::string& path) {
  if (is_abandoned_socket(path)) {
    ::unlink(path.c_str());
  }
  base::Fd socket = make_socket(SOCK_STREAM);
  if (!socket || call_with_path(::bind, socket, path) < 0 ||
      ::listen(socket.get(), SOMAXCONN) < 0) {
    base::fail_errno("cannot listen at {}", path);
  }
  return socket;
}

}  // namespace

base::Fd dial(const std::string& path) {
  base::Fd socket = make_socket(SOCK_STREAM);
  return call_with_path(::connect, socket, path) == 0 ? std::move(socket) : base::Fd();
}

Listener::Listener(devices::EventLoop& loop, std::string path)
    : loop_(loop),
      path_(std::move(path)),
      socket_(listen_at(path_)),
      watch_(std::in_place, loop, socket_.get()) {}

Listener::~Listener() {
  watch_.reset();
  socket_ = {};
  // By now the path may be that of another VMM's socket.
  if (is_abandoned_socket(path_)) {
    ::unlink(path_.c_str());
  }
}

void Listener::serve(std::function<Conversation()> greet) {
  greet_ = std::move(greet);
  await_client();
}

void Listener::await_client() {
  watch_->when(Watch::kReadable, [this] {
    base::Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    const bool is_full = socket ? clients_.size() == kMaxClients : errno == EMFILE;
    if (is_full && !clients_.empty()) {
      clients_.pop_front();
    }
    if (socket) {
      attend(clients_.emplace(clients_.end(), loop_, std::move(socket), greet_()));
    }
    await_client();
  });
}

void Listener::attend(std::list<Client>::iterator client) {
  clients_.splice(clients_.end(), clients_, client);
  try {
    if (const Next next = client->conversation(client->socket); next != Next::kClose) {
      client->watch.when(next == Next::kRead ? Watch::kReadable : Watch::kWritable,
                         [this, client] { attend(client); });
      return;
    }
  } catch (const base::Error&) {
    // One client's trouble is no reason to end the VM.
  }
  clients_.erase(client);
}

}  // namespace mayfly::vmm::firecracker
