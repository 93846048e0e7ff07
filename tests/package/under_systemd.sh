#!/usr/bin/env bash
# under_systemd.sh PREFIX CACHE: as root in the emulated host, runs the unit under a real systemd.
set -euo pipefail
prefix=$1 cache=$2
PATH=$prefix/bin:$PATH

printf 'mayfly:x:900:900::/var/lib/mayfly:/bin/false\n' >>/etc/passwd
printf 'root:x:0:\nmayfly:x:900:\nkvm:x:901:\n' >/etc/group
chown root:kvm /dev/kvm
chmod 660 /dev/kvm
chmod 666 /dev/net/tun
mkdir -p /run
mount -t tmpfs none /run
mkdir -p /run/units /etc/mayfly /var/cache
cp "$prefix/share/doc/mayfly/examples/config.toml" /etc/mayfly
echo 'pool = 0' >>/etc/mayfly/config.toml
# A shared folder shows no holes, so a copy from it would take minutes.
cp -r --symbolic-link "$cache" /var/cache
chown -hR mayfly:mayfly /var/cache/mayfly
busybox ip link set lo up

# Only our unit is there to be started.
cp "$prefix/lib/systemd/system/mayfly.service" /run/units
mkdir /run/units/mayfly.service.d
printf '[Service]\nStandardOutput=append:/run/agent.log\n' >/run/units/mayfly.service.d/log.conf
for target in sysinit basic; do
  printf '[Unit]\nDefaultDependencies=no\n' >"/run/units/$target.target"
done
SYSTEMD_UNIT_PATH=/run/units container=test unshare --pid --fork --mount-proc --kill-child \
  /usr/lib/systemd/systemd --unit=mayfly.service --log-target=console --log-level=notice &
namespace=$!
tail -F /run/agent.log 2>/dev/null &

service() {
  nsenter "--pid=/proc/$namespace/ns/pid_for_children" "--mount=/proc/$namespace/ns/mnt" \
    systemctl "$@" mayfly
}
await_start() {
  local give_up=$((SECONDS + 300))
  until [[ $(grep -sc 'listening on' /run/agent.log) == "$1" ]]; do
    ((SECONDS < give_up))
    sleep 2
  done
}
limit_of_vmm() {
  local vm
  for vm in /sys/fs/cgroup/system.slice/mayfly.service/mayfly-agent-*/vm-*; do
    if grep -q 'populated 1' "$vm/cgroup.events"; then echo "$vm $(<"$vm/memory.max")"; fi
  done
}

await_start 1
MAYFLY_API_KEY=$(</var/lib/mayfly/admin.key)
export MAYFLY_API=http://127.0.0.1:7070 MAYFLY_API_KEY
id=$(mayfly create base --persistent)
mayfly exec "$id" -c 'sleep 9999 & echo $! >pid'
is_intact() { mayfly exec "$id" -c 'xargs kill -0 <pid'; }
before=$(limit_of_vmm)
[[ $before == *[0-9] ]]

echo "after a crash, the same VMM goes on within the same limit"
service kill --kill-whom=main --signal=KILL
await_start 2
is_intact
[[ $(limit_of_vmm) == "$before" ]]

echo "after a restart, the sandbox is paused, and goes on"
service restart
await_start 3
[[ $(mayfly ls -q --status paused) == "$id" ]]
is_intact
