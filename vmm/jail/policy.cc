// Which system calls each kind of thread may make. This is a program that the build runs: it
// compiles the lists to BPF, so that mayfly-vmm neither links libseccomp nor waits for it.
#include <asm/termbits.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "vmm/jail/filters.h"
#include "vmm/kvm_api.h"

namespace mayfly::vmm::jail {
namespace {

/// Whatever it does not allow raises SIGSYS.
class Policy {
 public:
  void allow(std::initializer_list<const char*> calls) {
    for (const char* call : calls) {
      add(SCMP_ACT_ALLOW, call, {});
    }
  }

  void allow_if(const char* call, std::initializer_list<scmp_arg_cmp> conditions) {
    add(SCMP_ACT_ALLOW, call, conditions);
  }

  void allow_values(const char* call, unsigned argument,
                    std::initializer_list<scmp_datum_t> values) {
    for (const scmp_datum_t value : values) {
      allow_if(call, {{argument, SCMP_CMP_EQ, value}});
    }
  }

  void allow_ioctls(std::initializer_list<scmp_datum_t> requests) {
    allow_values("ioctl", 1, requests);
  }

  void pretend_missing(const char* call) { add(SCMP_ACT_ERRNO(ENOSYS), call, {}); }

  std::vector<sock_filter> compile() {
    const base::Fd file = base::make_memory_file("filter");
    // A binary tree, because the kernel runs a new filter once for every call's number.
    require(seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2), "a tree");
    require(seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRAP), "a trap");
    require(seccomp_export_bpf(context_.get(), file.get()), "the filter");
    std::vector<sock_filter> code(base::file_size(file, "the filter") / sizeof(sock_filter));
    base::read_at(file, 0, std::as_writable_bytes(std::span(code)), "the filter");
    return code;
  }

 private:
  static void require(int result, const char* what) {
    errno = -result;
    base::check(result, "libseccomp refuses {}", what);
  }

  void add(std::uint32_t action, const char* call, std::initializer_list<scmp_arg_cmp> conditions) {
    require(seccomp_rule_add_array(context_.get(), action, seccomp_syscall_resolve_name(call),
                                   conditions.size(), conditions.begin()),
            call);
  }

  std::unique_ptr<void, void (*)(void*)> context_{seccomp_init(SCMP_ACT_TRAP), seccomp_release};
};

scmp_arg_cmp equal(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_EQ, value}; }

scmp_arg_cmp without(unsigned argument, scmp_datum_t bits) {
  return {argument, SCMP_CMP_MASKED_EQ, bits, 0};
}

/// What glibc and libstdc++ need to allocate, lock, throw, abort and end a thread.
void any_thread(Policy& policy) {
  policy.allow({"brk", "munmap", "mremap", "futex", "exit", "exit_group"});
  policy.allow_if("mmap", {without(2, PROT_EXEC)});
  policy.allow_values("madvise", 2, {MADV_DONTNEED});
  policy.allow({"write", "writev", "getpid", "gettid", "rt_sigprocmask", "rt_sigreturn"});
  policy.allow_if("tgkill", {equal(0, kOwnPid)});
  // Where the host's clock has no vDSO, and after a stop or a freeze.
  policy.allow({"clock_gettime", "restart_syscall"});
#ifdef MAYFLY_SANITIZE
  policy.allow({"sigaltstack", "sched_getaffinity", "sched_yield", "pipe2", "read", "close"});
  policy.allow_if("mprotect", {without(2, PROT_EXEC)});
  policy.allow_values("madvise", 2, {MADV_DONTDUMP, MADV_NOHUGEPAGE});
#endif
}

/// Both kinds of thread write the console, raise interrupts, and finish I/O when a drive is reset.
void devices(Policy& policy) {
  policy.allow({"poll", "epoll_ctl", "preadv", "pwritev", "fdatasync", "io_uring_enter"});
  policy.allow_ioctls({KVM_IRQ_LINE});
  policy.allow_values("io_uring_register", 1, {IORING_REGISTER_FILES_UPDATE});
}

void vcpu(Policy& policy) { policy.allow_ioctls({KVM_RUN}); }

/// Serves devices and requests, and saves the VM.
void loop(Policy& policy) {
  policy.allow({"epoll_wait", "timerfd_settime", "read", "readv", "close", "getrandom"});
  policy.allow({"recvmsg", "recvfrom", "sendmsg", "sendto", "shutdown"});
  policy.allow({"pread64", "pwrite64", "lseek", "fstat", "fsync", "ftruncate"});
  policy.allow_values("newfstatat", 3, {AT_EMPTY_PATH});  // This is fstat, to some glibcs.
  policy.allow({"mincore", "sysinfo", "getrusage"});
  policy.allow_values("fcntl", 1, {F_GETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC});
  policy.allow_ioctls({FIONBIO, TUNSETOFFLOAD});
  policy.allow_ioctls({KVM_GET_CLOCK, KVM_GET_DEBUGREGS, KVM_GET_DIRTY_LOG, KVM_GET_IRQCHIP,
                       KVM_GET_LAPIC, KVM_GET_MP_STATE, KVM_GET_MSRS, KVM_GET_MSR_INDEX_LIST,
                       KVM_GET_REGS, KVM_GET_SREGS, KVM_GET_STATS_FD, KVM_GET_TSC_KHZ,
                       KVM_GET_VCPU_EVENTS, KVM_GET_XCRS, KVM_GET_XSAVE, KVM_KVMCLOCK_CTRL});
}

/// Gives memory back to the host: what the guest has freed, and what is spilled.
void reclaim(Policy& policy) {
  policy.allow_ioctls({KVM_CLEAR_DIRTY_LOG});
  policy.allow_values("madvise", 2, {MADV_NOHUGEPAGE});
  policy.allow_values("fallocate", 1, {FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE});
  policy.allow_values("fadvise64", 3, {POSIX_FADV_DONTNEED});
}

/// Waits for the next agent, on a socket that the last one made, and takes its taps.
void adoption(Policy& policy) {
  policy.allow({"accept4"});
  policy.allow_ioctls({TUNGETIFF, TUNSETVNETHDRSZ});
  policy.allow_if("prctl", {equal(0, PR_SET_PDEATHSIG), equal(1, 0)});
}

/// Maps the guest's pages ahead, as a vCPU's thread could by running the guest.
void prefetching(Policy& policy) {
  policy.allow_ioctls({KVM_PRE_FAULT_MEMORY});
  policy.allow_values("madvise", 2, {MADV_POPULATE_READ, MADV_POPULATE_WRITE});
}

/// Builds a VM and starts its threads. The guest has not run yet.
void set_up(Policy& policy) {
  policy.allow({"eventfd2", "getsockopt", "rt_sigaction", "seccomp"});
  policy.allow_ioctls({TUNGETIFF, TUNSETVNETHDRSZ});
  policy.allow_ioctls({KVM_CHECK_EXTENSION, KVM_CREATE_IRQCHIP, KVM_CREATE_VCPU, KVM_CREATE_VM,
                       KVM_ENABLE_CAP, KVM_GET_SUPPORTED_CPUID, KVM_GET_VCPU_MMAP_SIZE,
                       KVM_IOEVENTFD, KVM_IRQFD, KVM_SET_TSS_ADDR, KVM_SET_USER_MEMORY_REGION});
  policy.allow_ioctls({KVM_SET_CLOCK, KVM_SET_CPUID2, KVM_SET_DEBUGREGS, KVM_SET_IRQCHIP,
                       KVM_SET_LAPIC, KVM_SET_MP_STATE, KVM_SET_MSRS, KVM_SET_REGS, KVM_SET_SREGS,
                       KVM_SET_TSC_KHZ, KVM_SET_VCPU_EVENTS, KVM_SET_XCRS, KVM_SET_XSAVE});

  policy.allow_ioctls({KVM_PRE_FAULT_MEMORY});
  policy.allow_values("madvise", 2, {MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_RANDOM});
  policy.allow_values("madvise", 2, {MADV_HUGEPAGE});

  // A filter cannot see clone3's flags. Without it, glibc falls back on clone.
  policy.pretend_missing("clone3");
  policy.allow_values("clone", 0,
                      {CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                       CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID});
  policy.allow({"rseq", "set_robust_list"});
  policy.allow_if("mprotect", {without(2, PROT_EXEC)});
  constexpr int kInstallGuard = 102;  // Linux 6.13. From glibc 2.42, it guards a thread's stack.
  policy.allow_values("madvise", 2, {kInstallGuard});
}

/// Any thread may be the one that puts the terminal back as the process dies.
void terminal(Policy& policy) {
  for (const scmp_datum_t request :
       std::initializer_list<scmp_datum_t>{TCGETS, TCSETS, TCGETS2, TCSETS2, TIOCGPGRP}) {
    policy.allow_if("ioctl", {equal(0, STDIN_FILENO), equal(1, request)});
  }
}

/// The front doors that name files and sockets.
void paths(Policy& policy) {
  policy.allow_if("openat", {without(3, S_ISUID | S_ISGID)});
  policy.allow({"stat", "lstat", "readlink", "getcwd", "link", "rename", "unlink"});
  policy.allow({"fgetxattr", "fsetxattr"});
  policy.allow({"faccessat", "faccessat2"});  // realpath() checks folders with these.
  policy.allow_values("newfstatat", 3, {0, AT_SYMLINK_NOFOLLOW});
  policy.allow({"memfd_create", "timerfd_create", "getpgrp", "gettimeofday", "time"});
  policy.allow_values("socket", 0, {AF_UNIX});
  policy.allow_values("socketpair", 0, {AF_UNIX});
  policy.allow({"bind", "listen", "accept4", "connect"});
}

void taps_by_name(Policy& policy) { policy.allow_ioctls({TUNSETIFF}); }

std::string define(const char* name, std::initializer_list<void (*)(Policy&)> parts) {
  Policy policy;
  any_thread(policy);
  devices(policy);
  for (const auto part : parts) {
    part(policy);
  }
  std::string text = fmt::format("constexpr sock_filter {}Code[] = {{\n", name);
  for (const auto& [code, if_true, if_false, operand] : policy.compile()) {
    text += fmt::format("  {{{:#x}, {}, {}, {:#x}}},\n", code, if_true, if_false, operand);
  }
  return text + fmt::format("}};\nconstinit const Filter {0} = {0}Code;\n", name);
}

std::string define_call_names() {
  std::string text = "constinit const CallNames kCallNames = {{\n";
  for (int number = 0; number < int(std::tuple_size_v<CallNames>); ++number) {
    char* name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_X86_64, number);
    text += fmt::format("  {{\"{}\"}},\n", name != nullptr ? name : "");
    std::free(name);
  }
  return text + "}};\n";
}

std::string define_all() {
  return "#include \"vmm/jail/filters.h\"\nnamespace mayfly::vmm::jail {\n" +
         define("kSetUp", {set_up, loop, reclaim, vcpu, adoption}) +
         define("kSetUpWithPaths", {set_up, loop, reclaim, vcpu, terminal, paths, taps_by_name}) +
         define("kLoop", {loop, reclaim, adoption, prefetching}) +     //
         define("kLoopWithPaths", {loop, reclaim, terminal, paths}) +  //
         define("kVcpu", {vcpu}) +                                     //
         define("kVcpuWithTerminal", {vcpu, terminal}) +               //
         define_call_names() + "}\n";
}

}  // namespace
}  // namespace mayfly::vmm::jail

int main(int count, char** arguments) {
  if (count != 2) {
    fmt::print(stderr, "usage: seccomp-policy OUTPUT.cc\n");
    return EXIT_FAILURE;
  }
  try {
    mayfly::base::replace_file(arguments[1], mayfly::vmm::jail::define_all(), 0644);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return EXIT_FAILURE;
  }
}
