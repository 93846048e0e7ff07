ENTRY(entry)
PHDRS { all PT_LOAD; }
SECTIONS {
  . = 1M;
  .image : { *(.text* .rodata* .data* .bss*) } :all
  /DISCARD/ : { *(*) }
}
