#!/bin/sh
# pack_initrd.sh INITRD PROGRAM FILE...
#
# Packs PROGRAM as /init, and each file in a folder named as its own is. Baked templates are cached
# by a hash of the result, so it holds no time, owner or mode from this machine.
set -eu

initrd=$1
program=$2
shift 2

stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
strip -o "$stage/init" "$program"
for file in "$@"; do
  install -D -m 644 -t "$stage/$(basename "$(dirname "$file")")" "$file"
done

cd "$stage"
chmod 755 ./*
touch -d @0 ./* ./*/*
mkdir -p "$(dirname "$initrd")"
printf '%s\n' * */* | LC_ALL=C sort | cpio --quiet -o -H newc -R 0:0 --reproducible >"$initrd.new"
mv "$initrd.new" "$initrd"
