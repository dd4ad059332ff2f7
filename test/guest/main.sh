# shellcheck shell=bash
# The second script to run in the guest. It sets up the network and Soft-RoCE, and runs the command.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
echo localhost >/proc/sys/kernel/hostname
# Both ends of the wire are local addresses: accept them, and answer ARP per interface.
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
[[ -e /sys/class/net/eth0 ]] || ip link add eth0 type veth peer name eth1
ip -batch - <<END
link set lo up
address add 198.51.100.1/24 dev eth0
address add 198.51.100.2/24 dev eth1
link set eth0 mtu 4200 up
link set eth1 mtu 4200 up
END
for i in 0 1; do rdma link add rxe$i type rxe netdev eth$i; done
ulimit -l unlimited
cd "$(</run/control/cwd)" || exit
mapfile -d '' command </run/control/command

# The PID namespace ends whatever the command leaves running, which lets the pipes drain.
run_command() {
  local status=0
  unshare --pid --fork --mount-proc bash -c '"$@"; exit' - "${command[@]}" </dev/null || status=$?
  echo $status >/run/control/status
}

# A virtio port can be opened only once, so the command writes to pipes that feed the ports.
ports=(/dev/vport*p[12])
{ run_command 2>&1 >&3 3>&- | cat >"${ports[1]}"; } 3>&1 | cat >"${ports[0]}"
sync
