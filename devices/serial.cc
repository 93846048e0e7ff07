#include "devices/serial.h"

#include <fcntl.h>
#include <linux/serial_reg.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include <nlohmann/json.hpp>

namespace mayfly::devices {
namespace {

constexpr std::size_t kFifoSize = 16;
constexpr std::uint8_t kInterruptEnableMask = 0x0f;
constexpr std::uint8_t kModemControlMask = 0x1f;
constexpr std::uint8_t kFifosAreEnabled = 0xc0;

/// A pipe or terminal that polls as writable takes this much without blocking.
constexpr std::size_t kMaxWrite = 256;

bool is_ready(int fd, short event) {
  pollfd state{.fd = fd, .events = event};
  return ::poll(&state, 1, 0) > 0;
}

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Serial::Serial(EventLoop& loop, int output, int input)
    : loop_(loop),
      output_(output),
      input_(input),
      serve_(loop, [this] { serve(); }),
      output_watch_(loop, output),
      input_watch_(loop, input) {
  // Only the first wait changes the flags, for a moment in which a signal could leave them changed.
  if (input >= 0) {
    await(input_watch_, input, Watch::kReadable);
  }
}

std::uint8_t Serial::read(std::uint8_t offset) {
  const auto lock = loop_.lock_devices();
  const bool divisor_latch = (line_control_ & UART_LCR_DLAB) != 0;
  switch (offset) {
    case UART_RX:
      return divisor_latch ? divisor_low_ : read_data();
    case UART_IER:
      return divisor_latch ? divisor_high_ : interrupt_enable_;
    case UART_IIR: {
      const std::uint8_t pending = pending_interrupt();
      if (pending == UART_IIR_THRI) {
        transmit_interrupt_ = false;
        update_interrupt();
      }
      return pending | (fifo_enabled_ ? kFifosAreEnabled : 0);
    }
    case UART_LCR:
      return line_control_;
    case UART_MCR:
      return modem_control_;
    case UART_LSR:
      return UART_LSR_THRE | UART_LSR_TEMT | (received_.empty() ? 0 : UART_LSR_DR);
    case UART_MSR:
      return modem_status();
    case UART_SCR:
      return scratch_;
    default:
      return 0;
  }
}

void Serial::write(std::uint8_t offset, std::uint8_t value) {
  const auto lock = loop_.lock_devices();
  const bool divisor_latch = (line_control_ & UART_LCR_DLAB) != 0;
  const bool wanted_input = wants_input();
  if (divisor_latch && offset <= UART_DLM) {
    (offset == UART_DLL ? divisor_low_ : divisor_high_) = value;
  } else if (offset == UART_TX) {
    write_data(value);
  } else if (offset == UART_IER) {
    // The transmitter is always empty, so enabling its interrupt raises it.
    transmit_interrupt_ |= (value & ~interrupt_enable_ & UART_IER_THRI) != 0;
    interrupt_enable_ = value & kInterruptEnableMask;
  } else if (offset == UART_FCR) {
    // A request to clear the FIFO is not followed: it holds real input, never noise from a line.
    fifo_enabled_ = (value & UART_FCR_ENABLE_FIFO) != 0;
  } else if (offset == UART_LCR) {
    line_control_ = value;
  } else if (offset == UART_MCR) {
    modem_control_ = value & kModemControlMask;
  } else if (offset == UART_SCR) {
    scratch_ = value;
  }
  update_interrupt();
  if (wants_input() && !wanted_input) {
    serve_.schedule();
  }
}

void Serial::write_data(std::uint8_t value) {
  transmit_interrupt_ = true;
  if ((modem_control_ & UART_MCR_LOOP) != 0) {
    if (received_.size() < kFifoSize) {
      received_ += static_cast<char>(value);
    }
    return;
  }
  if (output_ < 0 || backlog_.size() == kMaxBacklog) {
    ++bytes_dropped_;
    return;
  }
  backlog_ += static_cast<char>(value);
  // Written from the vCPU's thread, so that a guest's last words are out before it stops.
  if (backlog_.size() == 1) {
    flush_output();
    if (!backlog_.empty()) {
      serve_.schedule();
    }
  }
}

std::uint8_t Serial::read_data() {
  if (received_.empty()) {
    return 0;
  }
  const auto value = static_cast<std::uint8_t>(received_.front());
  received_.erase(0, 1);
  update_interrupt();
  if (wants_input()) {
    serve_.schedule();
  }
  return value;
}

std::uint8_t Serial::pending_interrupt() const {
  if ((interrupt_enable_ & UART_IER_RDI) != 0 && !received_.empty()) {
    return UART_IIR_RDI;
  }
  if ((interrupt_enable_ & UART_IER_THRI) != 0 && transmit_interrupt_) {
    return UART_IIR_THRI;
  }
  return UART_IIR_NO_INT;
}

std::uint8_t Serial::modem_status() const {
  if ((modem_control_ & UART_MCR_LOOP) == 0) {
    return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
  }
  const auto wire = [&](int from, int to) { return (modem_control_ & from) != 0 ? to : 0; };
  return wire(UART_MCR_DTR, UART_MSR_DSR) | wire(UART_MCR_RTS, UART_MSR_CTS) |
         wire(UART_MCR_OUT1, UART_MSR_RI) | wire(UART_MCR_OUT2, UART_MSR_DCD);
}

void Serial::update_interrupt() {
  const bool pending = pending_interrupt() != UART_IIR_NO_INT;
  if (pending && !line_raised_) {
    interrupt_.signal();
  }
  line_raised_ = pending;
}

void Serial::serve() {
  const auto lock = loop_.lock_devices();
  flush_output();
  if (!backlog_.empty()) {
    await(output_watch_, output_, Watch::kWritable);
  }
  if (wants_input()) {
    read_input();
  }
  if (wants_input()) {
    await(input_watch_, input_, Watch::kReadable);
  }
}

void Serial::flush_output() {
  while (!backlog_.empty() && is_ready(output_, POLLOUT)) {
    const ssize_t count = ::write(output_, backlog_.data(), std::min(backlog_.size(), kMaxWrite));
    if (count < 0 && should_retry()) {
      return;
    }
    if (count <= 0) {
      bytes_dropped_ += backlog_.size();
      backlog_.clear();
      return;
    }
    bytes_out_ += count;
    backlog_.erase(0, count);
  }
}

/// Input stays in its descriptor until the guest shows that it listens, and has taken the last lot.
bool Serial::wants_input() const {
  const bool listens =
      (interrupt_enable_ & UART_IER_RDI) != 0 || (modem_control_ & UART_MCR_RTS) != 0;
  return input_ >= 0 && !paused_ && listens && (modem_control_ & UART_MCR_LOOP) == 0 &&
         received_.empty();
}

void Serial::read_input() {
  if (!is_ready(input_, POLLIN)) {
    return;
  }
  std::array<char, kFifoSize> buffer{};
  const ssize_t count = ::read(input_, buffer.data(), buffer.size());
  if (count > 0) {
    received_.assign(buffer.data(), count);
    bytes_in_ += count;
    update_interrupt();
  } else if (count == 0 || !should_retry()) {
    input_ = -1;
  }
}

void Serial::await(Watch& watch, int fd, Watch::Event event) {
  // A terminal's flags are shared with the user's shell, and would stay changed after we exit.
  const int flags = ::fcntl(fd, F_GETFL);
  watch.when(event, serve_.handler());
  ::fcntl(fd, F_SETFL, flags);
}

void Serial::pause() {
  const auto lock = loop_.lock_devices();
  paused_ = true;
}

void Serial::resume() {
  const auto lock = loop_.lock_devices();
  paused_ = false;
  // After a restore the line is low, so this raises a pending interrupt again.
  update_interrupt();
  if (wants_input()) {
    serve_.schedule();
  }
}

base::Json Serial::save() const {
  const auto lock = loop_.lock_devices();
  return {{"interrupt_enable", interrupt_enable_},
          {"line_control", line_control_},
          {"modem_control", modem_control_},
          {"scratch", scratch_},
          {"divisor_low", divisor_low_},
          {"divisor_high", divisor_high_},
          {"fifo_enabled", fifo_enabled_},
          {"transmit_interrupt", transmit_interrupt_},
          {"received", base::Json::binary({received_.begin(), received_.end()})}};
}

void Serial::restore(const base::Value& state) {
  const auto lock = loop_.lock_devices();
  interrupt_enable_ = state["interrupt_enable"].integer<std::uint8_t>(0, kInterruptEnableMask);
  line_control_ = state["line_control"].integer<std::uint8_t>();
  modem_control_ = state["modem_control"].integer<std::uint8_t>(0, kModemControlMask);
  scratch_ = state["scratch"].integer<std::uint8_t>();
  divisor_low_ = state["divisor_low"].integer<std::uint8_t>();
  divisor_high_ = state["divisor_high"].integer<std::uint8_t>();
  fifo_enabled_ = state["fifo_enabled"].boolean();
  transmit_interrupt_ = state["transmit_interrupt"].boolean();
  const base::Value received = state["received"];
  if (received.binary().size() > kFifoSize) {
    received.reject("is longer than the FIFO");
  }
  received_ = received.binary();
}

Counters Serial::counters() const {
  const auto lock = loop_.lock_devices();
  return {{"bytes_in", bytes_in_}, {"bytes_out", bytes_out_}, {"bytes_dropped", bytes_dropped_}};
}

}  // namespace mayfly::devices
