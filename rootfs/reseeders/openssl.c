// A Node addon that reseeds Node's OpenSSL each time it is loaded. JavaScript has no call for that.

void RAND_add(const void* bytes, int size, double entropy);

// Bytes that claim no entropy make OpenSSL fetch a whole new seed from the kernel.
void* napi_register_module_v1(void* environment, void* exports) {
  RAND_add(&environment, sizeof(environment), 0);
  return exports;
}
