// ASan's options for the agent. They are compiled in, since no variable reaches the emulated host.

// Freed memory in quarantine stays resident, and tests let the agent grow by as little as 8 MiB.
const char* __asan_default_options(void) { return "quarantine_size_mb=4:malloc_context_size=8"; }
