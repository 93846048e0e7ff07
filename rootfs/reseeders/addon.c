// The part of reseed.cjs that JavaScript cannot do. It has to load under any libc and any Node, so
// it makes its own system calls, and declares the little that it uses of Node-API and OpenSSL.

#include <stddef.h>
#include <stdint.h>

// The page that rootfs/guest/reseeding.cc looks for.
struct Page {
  uint64_t magic;
  uint32_t signal, forks, begun, done, has_drawn;
};

// OpenSSL's RAND_METHOD.
struct RandomMethod {
  void* seed;
  int (*bytes)(unsigned char*, int);
  void *cleanup, *add;
  int (*pseudo_bytes)(unsigned char*, int);
  int (*status)(void);
};

int RAND_set_rand_method(const struct RandomMethod* method);
int napi_create_external_arraybuffer(void* env, void* data, size_t size,
                                     void (*finalize)(void*, void*, void*), void* hint,
                                     void** result);
int napi_create_function(void* env, const char* name, size_t size, void* (*call)(void*, void*),
                         void* data, void** result);
int napi_get_cb_info(void* env, void* call, size_t* count, void** arguments, void** self,
                     void** data);
int napi_set_named_property(void* env, void* object, const char* name, void* value);

enum { kMmap = 9, kMunmap = 11, kGetrandom = 318, kInterrupted = -4 };
enum { kWriteOnly = 2, kPrivateAndAnonymous = 0x22, kPageSize = 4096 };

// Each thread of JavaScript has one. The numbers are for Math.random.
struct Block {
  struct Page page;
  double numbers[(kPageSize - sizeof(struct Page)) / sizeof(double)];
};

static struct Block* first_block;

static long system_call(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d;
  register long r8 __asm__("r8") = e;
  register long r9 __asm__("r9") = 0;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

static int draw_bytes(unsigned char* bytes, int size) {
  first_block->page.has_drawn = 1;
  for (long done = 0; done < size;) {
    const long count = system_call(kGetrandom, (long)(bytes + done), size - done, 0, 0, 0);
    if (count < 0 && count != kInterrupted) {
      return 0;
    }
    done += count < 0 ? 0 : count;
  }
  return 1;
}

static int is_ready(void) { return 1; }

// With this, OpenSSL keeps no state that a fork could repeat, on any thread.
static const struct RandomMethod kKernel = {
    .bytes = draw_bytes, .pseudo_bytes = draw_bytes, .status = is_ready};

// SplitMix64 from a new seed, which is several times quicker than the kernel.
static void* draw_numbers(void* env, void* call) {
  void* data = NULL;
  napi_get_cb_info(env, call, NULL, NULL, NULL, &data);
  struct Block* block = data;
  uint64_t state = 0;
  draw_bytes((unsigned char*)&state, sizeof(state));
  for (size_t i = 0; i < sizeof(block->numbers) / sizeof(double); ++i) {
    uint64_t bits = state += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    block->numbers[i] = (double)(int64_t)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
  }
  return NULL;
}

static void release(void* env, void* block, void* hint) {
  (void)env;
  (void)hint;
  if (block != first_block) {
    system_call(kMunmap, (long)block, kPageSize, 0, 0, 0);
  }
}

void* napi_register_module_v1(void* env, void* exports) {
  const long address = system_call(kMmap, 0, kPageSize, kWriteOnly, kPrivateAndAnonymous, -1);
  if (address < 0) {
    return exports;
  }
  struct Block* block = (struct Block*)address;
  if (first_block == NULL) {
    first_block = block;
    RAND_set_rand_method(&kKernel);
  }
  void* value = NULL;
  napi_create_function(env, "", 0, draw_numbers, block, &value);
  napi_set_named_property(env, exports, "drawNumbers", value);
  if (napi_create_external_arraybuffer(env, block, kPageSize, release, NULL, &value) == 0) {
    napi_set_named_property(env, exports, "block", value);
    block->page.magic = 0x3130796C6679616D;  // "mayfly01"
  }
  return exports;
}
