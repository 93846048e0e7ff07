// The loop that serves devices and control. It calls epoll itself, because Asio makes two more
// system calls for each wake-up, and a guest that waits for I/O waits for those too.
//
// One thread runs the loop, and each vCPU has a thread of its own. Everything in devices/ belongs
// to the loop's thread, except post(), stop() and the functions marked "any thread".
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>

namespace mayfly::devices {

using Handler = std::move_only_function<void()>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  /// Runs handlers until stop(). An exception from a handler passes through.
  void run();
  void stop();

  /// Runs one handler, if one is ready, and says whether it did.
  bool run_one_if_ready();

  /// Runs `handler` after whatever else is ready.
  void post(Handler handler);
  void post_after(std::chrono::milliseconds delay, Handler handler);

  /// The one lock over the state of all devices. They take it themselves, and the loop does not
  /// hold it around handlers, so a handler is free to wait for the vCPUs to stop.
  [[nodiscard]] std::unique_lock<std::mutex> lock_devices() { return std::unique_lock(devices_); }

 private:
  friend class Watch;
  struct Context;

  std::mutex devices_;
  std::unique_ptr<Context> context_;
};

/// Work that the loop can be asked to do again and again. It never runs once the Task is gone.
class Task {
 public:
  Task(EventLoop& loop, Handler work);
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  /// Posts the work, unless it is waiting to run already. Any thread.
  void schedule();

  /// A handler that does the work, for a Watch.
  Handler handler() const;

 private:
  struct State;

  EventLoop& loop_;
  std::shared_ptr<State> state_;
};

/// Waits on a descriptor, which must outlive it and have no other Watch. The first wait makes the
/// descriptor non-blocking. No handler runs once the Watch is gone, and a handler may destroy it.
class Watch {
 public:
  /// kSignalled is for an eventfd that is never read. It holds after each new signal.
  enum Event : unsigned char { kReadable, kWritable, kHungUp, kSignalled };

  Watch(EventLoop& loop, int fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Runs `handler` once, when `event` holds or the descriptor fails. It may also run early.
  /// Does nothing if that event is awaited already.
  void when(Event event, Handler handler);
  bool awaits(Event event) const;

 private:
  friend class EventLoop;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace mayfly::devices
