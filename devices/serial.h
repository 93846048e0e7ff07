// A 16550A UART, for the guest's console.
#pragma once

#include <cstdint>
#include <string>

#include "base/json.h"
#include "base/units.h"
#include "devices/counters.h"
#include "devices/event.h"
#include "devices/event_loop.h"

namespace mayfly::devices {

/// It starts paused, and has the life cycle of virtio::MmioTransport.
class Serial {
 public:
  static constexpr std::uint8_t kRegisterCount = 8;
  /// Output that waits for a slow reader. What the guest writes beyond this is dropped.
  static constexpr std::size_t kMaxBacklog = 64 * base::kKiB;

  /// The descriptors are borrowed and distinct, and either may be -1. They may be blocking, and
  /// keep their flags. The process must ignore SIGPIPE.
  Serial(EventLoop& loop, int output, int input = -1);

  /// Any thread.
  std::uint8_t read(std::uint8_t offset);
  void write(std::uint8_t offset, std::uint8_t value);

  /// For an edge-triggered irqfd.
  const base::Fd& interrupt() const { return interrupt_.fd(); }

  void pause();
  void resume();
  base::Json save() const;
  void restore(const base::Value& state);
  Counters counters() const;

 private:
  void write_data(std::uint8_t value);
  std::uint8_t read_data();
  std::uint8_t pending_interrupt() const;
  std::uint8_t modem_status() const;
  void update_interrupt();

  void serve();
  void flush_output();
  bool wants_input() const;
  void read_input();
  void await(Watch& watch, int fd, Watch::Event event);

  EventLoop& loop_;
  int output_;
  int input_;
  Event interrupt_;
  Task serve_;
  Watch output_watch_;
  Watch input_watch_;

  std::uint8_t interrupt_enable_ = 0;
  std::uint8_t line_control_ = 0x03;
  std::uint8_t modem_control_ = 0x08;
  std::uint8_t scratch_ = 0;
  std::uint8_t divisor_low_ = 1;
  std::uint8_t divisor_high_ = 0;
  bool fifo_enabled_ = false;
  bool transmit_interrupt_ = false;
  std::string received_;

  bool paused_ = true;
  bool line_raised_ = false;
  std::string backlog_;

  std::uint64_t bytes_in_ = 0;
  std::uint64_t bytes_out_ = 0;
  std::uint64_t bytes_dropped_ = 0;
};

}  // namespace mayfly::devices
