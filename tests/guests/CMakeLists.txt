# These run inside a VM, where no sanitizer's runtime can follow.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all -static)

add_executable(tiny-guest tiny.cc tiny_entry.S)
target_compile_options(tiny-guest PRIVATE
  -O2 -fno-pie -fno-stack-protector -fcf-protection=none -mgeneral-regs-only -mno-red-zone
  $<$<COMPILE_LANGUAGE:CXX>:-ffreestanding -fno-exceptions>)
target_link_options(tiny-guest PRIVATE
  -nostdlib -T ${CMAKE_CURRENT_SOURCE_DIR}/tiny.ld
  -fuse-ld=bfd LINKER:--build-id=none,--no-warn-rwx-segments)

add_executable(load-guest load.cc)
target_link_options(load-guest PRIVATE -s)
