// A timed transfer to or from a program in a guest, for the parts that measure throughput.
#pragma once

#include <cstddef>
#include <string_view>

#include "bench/waiting.h"

namespace mayfly::bench {

inline constexpr std::size_t kTransferMib = 32;

/// The end of the guest's program. It takes a letter for each transfer from the socket `host`, and
/// answers with a byte once that is over.
inline constexpr std::string_view kTransferLoop = R"(
def fill(host):
    count = 0
    while count < len(block):
        count += host.recv_into(block, len(block) - count) or sys.exit()
    return count

steps = {
    b"w": lambda at: os.pwritev(disk, [block], at),
    b"r": lambda at: os.preadv(disk, [block], at),
    b"i": lambda at: fill(host),
    b"o": lambda at: host.sendall(block) or len(block),
}
while letter := host.recv(1):
    for at in range(mebibytes):
        assert steps[letter](at << 20) == len(block)
    host.send(b".")
)";

/// Has the program do one transfer.
double mib_per_second(const Wire& guest, char letter);

}  // namespace mayfly::bench
