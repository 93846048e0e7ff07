#include "devices/serial.h"

#include <linux/serial_reg.h>
#include <unistd.h>

#include <csignal>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "tests/devices/driver.h"
#include "tests/support/errors.h"

namespace mayfly::devices {
namespace {

using tests::was_signalled;

struct SerialTest : testing::Test {
  SerialTest() {
    std::signal(SIGPIPE, SIG_IGN);
    base::set_nonblocking(output.reader);
    serial.resume();
  }

  void print(std::string_view text) {
    for (const char byte : text) {
      serial.write(UART_TX, byte);
    }
  }

  std::string printed(std::size_t size) {
    std::string text;
    tests::run_until(loop, [&] {
      std::array<char, 4096> buffer{};
      const ssize_t count = ::read(output.reader.get(), buffer.data(), buffer.size());
      text.append(buffer.data(), std::max<ssize_t>(count, 0));
      return text.size() >= size;
    });
    return text;
  }

  std::string typed(Serial& uart, std::size_t size) {
    std::string text;
    tests::run_until(loop, [&] {
      if ((uart.read(UART_LSR) & UART_LSR_DR) != 0) {
        text += static_cast<char>(uart.read(UART_RX));
      }
      return text.size() == size;
    });
    return text;
  }

  base::Pipe output = base::make_pipe();
  base::Pipe input = base::make_pipe();
  EventLoop loop;
  Serial serial{loop, output.writer.get(), input.reader.get()};
};

TEST_F(SerialTest, PrintsWithoutWaitingForTheLoop) {
  print("panic\n");
  std::array<char, 16> buffer{};
  EXPECT_EQ(base::read_some(output.reader.get(), buffer, "the pipe"), "panic\n");
}

TEST_F(SerialTest, AnswersLinuxsProbeAsA16550A) {
  serial.write(UART_IER, 0xff);
  EXPECT_EQ(serial.read(UART_IER), 0x0f);
  serial.write(UART_IER, 0);
  serial.write(UART_MCR, UART_MCR_LOOP | UART_MCR_OUT2 | UART_MCR_RTS);
  EXPECT_EQ(serial.read(UART_MSR), UART_MSR_DCD | UART_MSR_CTS);
  print(std::string(100, 'x'));
  EXPECT_EQ(typed(serial, 16), std::string(16, 'x'));
  EXPECT_EQ(serial.read(UART_LSR), UART_LSR_THRE | UART_LSR_TEMT);
  serial.write(UART_FCR, UART_FCR_ENABLE_FIFO);
  EXPECT_EQ(serial.read(UART_IIR), 0xc0 | UART_IIR_NO_INT);
  serial.write(UART_SCR, 0xa5);
  EXPECT_EQ(serial.read(UART_SCR), 0xa5);

  serial.write(UART_MCR, 0);
  serial.write(UART_LCR, UART_LCR_DLAB);
  serial.write(UART_DLL, 12);
  serial.write(UART_DLM, 3);
  EXPECT_EQ(serial.read(UART_DLL), 12);
  EXPECT_EQ(serial.read(UART_DLM), 3);
  EXPECT_EQ(serial.counters().at("bytes_out"), 0U);
}

TEST_F(SerialTest, InterruptsOnceForEachBurstThatItSends) {
  serial.write(UART_IER, UART_IER_THRI);
  for (int burst = 0; burst < 2; ++burst) {
    EXPECT_TRUE(was_signalled(serial.interrupt()));
    EXPECT_EQ(serial.read(UART_IIR), UART_IIR_THRI);
    EXPECT_EQ(serial.read(UART_IIR), UART_IIR_NO_INT);
    EXPECT_FALSE(was_signalled(serial.interrupt()));
    print("burst");
  }
}

TEST_F(SerialTest, KeepsABoundedBacklogForAStalledReader) {
  const int capacity = ::fcntl(output.writer.get(), F_SETPIPE_SZ, 4096);
  const std::string text = tests::pattern(capacity + Serial::kMaxBacklog + 1000);
  print(text);
  tests::settle(loop);
  const std::size_t kept = text.size() - serial.counters().at("bytes_dropped");
  EXPECT_GE(kept, Serial::kMaxBacklog);
  EXPECT_LE(kept, capacity + Serial::kMaxBacklog);
  EXPECT_TRUE(printed(kept) == text.substr(0, kept));
  EXPECT_EQ(::fcntl(output.writer.get(), F_GETFL) & O_NONBLOCK, 0);
}

TEST_F(SerialTest, CarriesOnWhenBothItsPeersHaveGone) {
  output.reader = {};
  input.writer = {};
  serial.write(UART_IER, UART_IER_RDI);
  print("unheard");
  tests::settle(loop);
  EXPECT_EQ(serial.counters().at("bytes_dropped"), 7U);
}

TEST_F(SerialTest, TakesInputOnlyAsFastAsTheGuestDoes) {
  const std::string text = tests::pattern(1000);
  base::write_all(input.writer.get(), text, "the pipe");
  tests::settle(loop);
  EXPECT_EQ(serial.counters().at("bytes_in"), 0U);
  serial.write(UART_IER, UART_IER_RDI);
  tests::settle(loop);
  EXPECT_EQ(serial.counters().at("bytes_in"), 16U);
  EXPECT_TRUE(was_signalled(serial.interrupt()));
  EXPECT_EQ(typed(serial, text.size()), text);

  tests::settle(loop);
  serial.pause();
  base::write_all(input.writer.get(), "later", "the pipe");
  tests::settle(loop);
  EXPECT_EQ(serial.counters().at("bytes_in"), text.size());
  serial.resume();
  EXPECT_EQ(typed(serial, 5), "later");
  EXPECT_EQ(::fcntl(input.reader.get(), F_GETFL) & O_NONBLOCK, 0);
}

TEST_F(SerialTest, RaisesAPendingInterruptAgainAfterARestore) {
  base::write_all(input.writer.get(), "ls\n", "the pipe");
  serial.write(UART_IER, UART_IER_RDI);
  tests::settle(loop);
  serial.pause();
  base::Json state = serial.save();

  Serial restored(loop, -1);
  const auto restore = [&] {
    restored.restore(base::Value::parse_cbor(base::to_cbor(state), "it"));
  };
  restore();
  EXPECT_FALSE(was_signalled(restored.interrupt()));
  restored.resume();
  EXPECT_TRUE(was_signalled(restored.interrupt()));
  EXPECT_EQ(restored.read(UART_IIR), UART_IIR_RDI);
  EXPECT_EQ(typed(restored, 3), "ls\n");

  state["received"].get_binary().resize(17);
  EXPECT_THAT(restore, tests::fails_with(base::ErrorKind::kInvalid, "longer than the FIFO"));
}

}  // namespace
}  // namespace mayfly::devices
