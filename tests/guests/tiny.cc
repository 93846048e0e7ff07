// A bare-metal guest, small enough for any KVM. The first word of its command line says what to do.
#include <asm/bootparam.h>
#include <cpuid.h>
#include <linux/virtio_mmio.h>

#include <cstddef>
#include <cstdint>

extern "C" {
extern char on_interrupt[], helper_start[], helper_interrupt[], helper_end[];
[[noreturn]] void run(const boot_params& boot);
}

namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr uint64_t kPage = 4096;
constexpr uint64_t kMiB = 1 << 20;
constexpr uint8_t kVector = 0x40;

enum Msr : uint32_t {
  kApicBase = 0x1b,
  kTscDeadline = 0x6e0,
  kApicSpurious = 0x80f,
  kApicCommand = 0x830,
  kApicTimer = 0x832,
  kKvmSystemTime = 0x4b56'4d01,
  kKernelGsBase = 0xc000'0102,
};

template <typename T>
volatile T& at(uint64_t address) {
  asm("" : "+r"(address));  // Or the compiler takes a low address for a null pointer.
  return *reinterpret_cast<volatile T*>(address);
}

void write_port(uint16_t port, uint8_t value) {
  asm volatile("outb %0, %1" ::"a"(value), "d"(port));
}

uint8_t read_port(uint16_t port) {
  uint8_t value = 0;
  asm volatile("inb %1, %0" : "=a"(value) : "d"(port));
  return value;
}

void write_msr(Msr msr, uint64_t value) {
  asm volatile("wrmsr" ::"c"(msr), "a"(uint32_t(value)), "d"(uint32_t(value >> 32)) : "memory");
}

uint64_t read_msr(Msr msr) {
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(msr));
  return uint64_t{high} << 32 | low;
}

struct Leaf {
  uint32_t eax, ebx, ecx, edx;
};

Leaf cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Leaf result{};
  __cpuid_count(leaf, subleaf, result.eax, result.ebx, result.ecx, result.edx);
  return result;
}

constexpr uint16_t kSerial = 0x3f8;

void put(char letter) { write_port(kSerial, letter); }

void put(const char* text) {
  while (*text != 0) {
    put(*text++);
  }
}

void put(uint64_t number) {
  if (number >= 10) {
    put(number / 10);
  }
  put(char('0' + number % 10));
}

void print(auto... parts) { (put(parts), ..., put('\n')); }

bool starts_with(const char* text, const char* word) {
  return *word == 0 || (*text == *word && starts_with(text + 1, word + 1));
}

[[noreturn]] void power_off() {
  while (true) {
    write_port(0x600, 1 << 5 | 5 << 2);
  }
}

void require(bool condition, const char* what) {
  if (!condition) {
    print("broken: ", what);
    power_off();
  }
}

struct [[gnu::packed]] TablePointer {
  uint16_t limit;
  const void* base;
};

void load_interrupt_table(TablePointer pointer) {
  asm volatile("lidt %0" ::"m"(pointer) : "memory");
}

void enable_timer() {
  static uint64_t gates[kVector + 1][2];
  const auto handler = reinterpret_cast<uint64_t>(on_interrupt);
  gates[kVector][0] =
      (handler & 0xffff) | 0x10 << 16 | uint64_t{0x8e} << 40 | (handler >> 16) << 48;
  load_interrupt_table({sizeof(gates) - 1, gates});
  write_msr(kApicBase, read_msr(kApicBase) | 0xc00);
  write_msr(kApicSpurious, 0x1ff);
  write_msr(kApicTimer, 2 << 17 | kVector);
}

/// Sleeps for about a millisecond, or for ever if a restore loses the timer.
void nap() {
  write_msr(kTscDeadline, __builtin_ia32_rdtsc() + 3'000'000);
  asm volatile("sti; hlt; cli" ::: "memory");
}

/// Shared with the other CPUs.
struct Roll {
  uint32_t present;
  uint32_t answers;
};

volatile Roll& roll() { return at<Roll>(0x3000); }

constexpr uint64_t kToAllOthers = 3 << 18;

void start_helpers(uint64_t cpus) {
  constexpr uint64_t kCode = 0x2000;
  for (std::ptrdiff_t i = 0; i < helper_end - helper_start; ++i) {
    at<char>(kCode + i) = helper_start[i];
  }
  at<uint32_t>(uint64_t{kVector} * 4) = kCode + (helper_interrupt - helper_start);
  write_msr(kApicCommand, kToAllOthers | 0x4500);                  // INIT
  write_msr(kApicCommand, kToAllOthers | 0x4600 | kCode / kPage);  // Start-up
  while (roll().present != (uint64_t{1} << cpus) - 2) {
    nap();
  }
}

/// The last word of RAM. If that is above 4 GiB, this maps it.
volatile uint64_t& last_word(const boot_params& boot) {
  alignas(kPage) static uint64_t directory[512];
  const auto& region = boot.e820_table[boot.e820_entries - 1];
  const uint64_t address = region.addr + region.size - sizeof(uint64_t);
  if (address >> 32 != 0) {
    uint64_t root = 0;
    asm("mov %%cr3, %0" : "=r"(root));
    directory[address >> 21 & 511] = (address & -(2 * kMiB)) | 0x83;
    asm volatile("" ::: "memory");
    at<uint64_t>((at<uint64_t>(root) & -kPage) + (address >> 30) * 8) =
        reinterpret_cast<uint64_t>(directory) | 3;
  }
  return at<uint64_t>(address);
}

/// Prints "tick N" for ever. Each tick checks what earlier ones left in memory, in a register, in
/// the clock and in the other CPUs. It needs 8 MiB.
[[noreturn]] void count(const boot_params& boot) {
  constexpr uint64_t kSlots = 64;
  const uint64_t cpus = cpuid(0xb, 1).ebx;
  enable_timer();
  start_helpers(cpus);
  volatile uint64_t& last = last_word(boot);
  uint64_t clock = 0;
  for (uint64_t tick = 1;; ++tick) {
    // A slot holds a value for one round and zero for the next, since a diff has to carry both.
    const auto value_at = [](uint64_t time) { return time / kSlots % 2 == 0 ? time : 0; };
    volatile auto& slot = at<uint64_t>(4 * kMiB + tick % kSlots * 3 * kPage);
    require(slot == (tick < kSlots ? 0 : value_at(tick - kSlots)), "memory");
    slot = value_at(tick);
    require(last == tick - 1, "the end of memory");
    last = tick;
    require(read_msr(kKernelGsBase) == tick - 1, "an MSR");
    write_msr(kKernelGsBase, tick);
    const uint64_t now = __builtin_ia32_rdtsc();
    require(now > clock, "the clock");
    clock = now;

    write_msr(kApicCommand, kToAllOthers | kVector);
    do {
      nap();
    } while (roll().answers < tick * (cpus - 1));
    require(roll().answers == tick * (cpus - 1), "the other CPUs");
    print("tick ", tick);
  }
}

void describe(const boot_params& boot, const char* command_line) {
  print("command line: ", command_line);
  put("initrd: ");
  for (uint64_t i = 0; i < boot.hdr.ramdisk_size; ++i) {
    put(at<char>(boot.hdr.ramdisk_image + i));
  }
  put("\nmemory ends at MiB ");
  const auto& region = boot.e820_table[boot.e820_entries - 1];
  print(uint64_t{region.addr + region.size} / kMiB);
  print("cpus: ", uint64_t{cpuid(0xb, 1).ebx});
  const bool nests = (cpuid(1).ecx & 1 << 5) != 0 || (cpuid(0x8000'0001).ecx & 1 << 2) != 0;
  print("virtualisation: ", nests ? "yes" : "no");
  print("nothing reads as ", uint64_t{read_port(0x1234)}, " and ",
        uint64_t{at<uint16_t>(0xe000'0000)});
}

/// Says "ready", then repeats what it is told up to a full stop.
void echo() {
  write_port(kSerial + 4, 0x0b);  // Request to send.
  print("ready");
  for (char letter = 0; letter != '.';) {
    if ((read_port(kSerial + 5) & 1) != 0) {
      letter = char(read_port(kSerial));
      put(letter);
    }
  }
}

constexpr uint64_t kClock = 0x3000;

/// Returns as soon as kvmclock reports that the guest was paused.
void wait_until_paused() {
  constexpr uint64_t kFlagsOffset = 29;
  constexpr uint8_t kWasStopped = 2;
  volatile uint8_t& flags = at<uint8_t>(kClock + kFlagsOffset);
  while ((flags & kWasStopped) == 0) {
  }
  flags = flags & ~kWasStopped;
}

[[noreturn]] void sleep_for_ever() {
  while (true) {
    asm volatile("hlt");
  }
}

/// Says "ready", then "awake" once it has been paused.
[[noreturn]] void await_pause() {
  write_msr(kKvmSystemTime, kClock | 1);
  print("ready");
  wait_until_paused();
  print("awake");
  sleep_for_ever();
}

/// Resets the balloon, which is the third device, and reports one range to it.
void report_free(uint64_t start, uint32_t size) {
  constexpr uint64_t kDescriptor = 0x4000;
  constexpr uint64_t kAvailable = kDescriptor + 0x100;
  constexpr uint64_t kUsed = kDescriptor + 0x200;
  const auto set = [](uint64_t offset, uint32_t value) {
    at<uint32_t>(0xd000'2000 + offset) = value;
  };
  set(VIRTIO_MMIO_STATUS, 0);
  at<uint64_t>(kDescriptor) = start;
  at<uint64_t>(kDescriptor + 8) = size | uint64_t{2} << 32;  // The device may write it.
  at<uint16_t>(kAvailable) = 1;                              // No interrupt is wanted.
  at<uint16_t>(kAvailable + 2) = 1;
  at<uint16_t>(kUsed + 2) = 0;
  set(VIRTIO_MMIO_DRIVER_FEATURES, 1 << 5);  // Reporting.
  set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
  set(VIRTIO_MMIO_DRIVER_FEATURES, 1);  // Version 1.
  set(VIRTIO_MMIO_STATUS, 0xb);
  set(VIRTIO_MMIO_QUEUE_SEL, 2);
  set(VIRTIO_MMIO_QUEUE_NUM, 1);
  set(VIRTIO_MMIO_QUEUE_DESC_LOW, kDescriptor);
  set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, kAvailable);
  set(VIRTIO_MMIO_QUEUE_USED_LOW, kUsed);
  set(VIRTIO_MMIO_QUEUE_READY, 1);
  set(VIRTIO_MMIO_STATUS, 0xf);
  set(VIRTIO_MMIO_QUEUE_NOTIFY, 2);
  while (at<uint16_t>(kUsed + 2) == 0) {
  }
}

/// Takes the first step at once, and another after each pause. "f" fills the pages from 8 to 16 MiB
/// with new values, "r" reports the upper half as free, and "c" counts what they hold.
[[noreturn]] void take_steps(const char* steps) {
  write_msr(kKvmSystemTime, kClock | 1);
  for (uint64_t fills = 0; *steps != 0; ++steps) {
    if (*steps == 'f') {
      ++fills;
      for (uint64_t page = 8 * kMiB; page < 16 * kMiB; page += kPage) {
        at<uint64_t>(page) = page + fills;
      }
      print("filled");
    } else if (*steps == 'r') {
      report_free(12 * kMiB, 4 * kMiB);
      print("reported");
    } else {
      uint64_t kept = 0;
      uint64_t zero = 0;
      for (uint64_t page = 8 * kMiB; page < 16 * kMiB; page += kPage) {
        const uint64_t value = at<uint64_t>(page);
        kept += value == page + fills ? 1 : 0;
        zero += value == 0 ? 1 : 0;
      }
      print("kept ", kept, ", zero ", zero);
    }
    wait_until_paused();
  }
  sleep_for_ever();
}

}  // namespace

void run(const boot_params& boot) {
  const auto* job = reinterpret_cast<const char*>(uint64_t{boot.hdr.cmd_line_ptr});
  if (starts_with(job, "describe")) {
    describe(boot, job);
  } else if (starts_with(job, "count")) {
    count(boot);
  } else if (starts_with(job, "echo")) {
    echo();
  } else if (starts_with(job, "await-pause")) {
    await_pause();
  } else if (starts_with(job, "steps ")) {
    take_steps(job + 6);
  } else if (starts_with(job, "chatter")) {
    while (true) {
      put('\n');
    }
  } else if (starts_with(job, "keyboard-reset")) {
    write_port(0x64, 0xfe);
  } else if (starts_with(job, "acpi-reset")) {
    write_port(0x601, 1);
  } else if (starts_with(job, "triple-fault")) {
    load_interrupt_table({});
    at<char>(uint64_t{1} << 40) = 0;
  }
  power_off();
}
