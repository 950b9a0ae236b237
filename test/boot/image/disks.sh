#!/usr/bin/env bash
# Usage: disks.sh OUT SUITE DEBIAN KUBERNETES_PROGRAMS
# Makes a kernel, an initrd, an apt mirror and stock.raw, a disk that lacks containerd, the kubelet, the CNI plug-ins and
# the guest agent. For bookworm it also makes prepared.raw, which has them and the pod-node image, and cluster.raw,
# which also has the images of a control plane.
set -euo pipefail
out=$1 suite=$2 debian=$3 programs=$4
here=$(dirname "$0")
work=$out/work
vm=$work/vm
pod=$work/pod

# put FILE [MODE], with its text as input
put() { install -Dm"${2:-644}" /dev/stdin "$1"; }

# container_image FOLDER COMMAND_AS_JSON NAME...: prints an archive that `ctr images import` takes
container_image() {
  local parts tags
  tags=$(printf '"%s",' "${@:3}")
  parts=$(mktemp -d -p "$work")
  tar -C "$1" -cf "$parts/layer.tar" .
  cat >"$parts/config.json" <<JSON
{"architecture": "amd64", "os": "linux", "config": {"Cmd": $2, "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum "$parts/layer.tar" | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [${tags%,}], \"Layers\": [\"layer.tar\"]}]" >"$parts/manifest.json"
  tar -C "$parts" -c config.json manifest.json layer.tar
}

# Unpacks the archive on its input into the VM's image store, which would take minutes under emulation.
preload() {
  local root=$work/containerd socket=/run/containerd.sock
  # The guest's containerd may need a newer C library than this machine has.
  local libraries=$vm/usr/lib/x86_64-linux-gnu
  local run=("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries")
  put "$work/containerd.toml" <<'TOML'
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
TOML
  "${run[@]}" "$root/usr/bin/containerd" -c "$work/containerd.toml" --root "$vm/var/lib/containerd" \
    --address $socket -l fatal &
  "${run[@]}" "$root/usr/bin/ctr" --address $socket --connect-timeout 60s -n k8s.io images import -
  kill $!
  wait $!
}

# pod_network ROOT SUBNET
pod_network() {
  put "$1/etc/cni/net.d/10-bridge.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipMasq": true,
 "ipam": {"type": "host-local", "subnet": "$2"}}]}
JSON
}

make_stock() {
  cp -a "$debian/tree" "$vm"
  cp "$vm"/boot/vmlinuz-* "$out/vmlinuz"
  # Without the CD drive's drivers, cloud-init may look for its seed before the drive is there.
  chroot "$vm" mktirfs -o /initrd -m no -M no --include-modules=virtio_pci,virtio_blk,ata_piix,sr_mod "$(ls "$vm/lib/modules")"
  mv "$vm/initrd" "$out/initrd"
  rm -f "$vm"/boot/{vmlinuz,initrd}* "$vm"/etc/ssh/ssh_host_* "$vm/var/lib/dbus/machine-id"
  truncate -s 0 "$vm"/etc/{machine-id,resolv.conf}
  echo LANG=C.UTF-8 >"$vm/etc/default/locale"
  echo localhost >"$vm/etc/hostname"
  echo '127.0.0.1 localhost' >"$vm/etc/hosts"
  cp "$out/mirror/debian.asc" "$vm/etc/apt/trusted.gpg.d/"
  # No other data source may be probed. An RSA host key takes long under emulation.
  put "$vm/etc/cloud/cloud.cfg.d/99-real-boot.cfg" <<'YAML'
datasource_list: [NoCloud, None]
ssh_genkeytypes: [ed25519]
YAML
  put "$vm/var/lib/cloud/scripts/per-instance/own.sh" 755 <<'SCRIPT'
#!/bin/sh
echo "$(hostname) $(test -e /etc/kubernetes/kubelet.conf && echo after || echo before) the join" >/var/lib/own-script
SCRIPT
  systemctl --root "$vm" --quiet enable systemd-networkd
  systemctl --root "$vm" --quiet mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
  pod_network "$vm" 10.244.0.0/24

  install -D "$vm/bin/busybox" "$work/busybox/bin/busybox"
  chroot "$work/busybox" /bin/busybox --install -s /bin
  # It serves as the sandbox image too. Like the real one it ends on SIGTERM, or each shutdown would wait for it.
  container_image "$work/busybox" '["sh", "-c", "trap exit TERM; sleep inf & wait"]' localhost/busybox:1 >"$vm/opt/busybox.tar"
  preload <"$vm/opt/busybox.tar"
}

prepare() {
  cp "$debian"/debs/*.deb "$out"/mirror/kubernetes/*/deb/*.deb "$vm/tmp"
  rm "$vm"/tmp/containernetworking-plugins_*.deb
  chroot "$vm" sh -c 'DEBIAN_FRONTEND=noninteractive dpkg -i /tmp/*.deb >/dev/null && rm /tmp/*.deb'
  put "$vm/etc/containerd/config.toml" <<'TOML'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
cni = { bin_dir = "/opt/cni/bin" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
TOML
}

# Like the real pod-node image, it runs systemd, and cloud-init finds the seed in /var/lib/cloud/seed/nocloud.
add_pod_node_image() {
  cp -a "$vm" "$pod"
  rm -r "$pod"/lib/modules "$pod"/var/lib/containerd
  pod_network "$pod" 10.245.0.0/24
  echo 'network: {config: disabled}' >"$pod/etc/cloud/cloud.cfg.d/99-pod.cfg"
  # A privileged pod sees its host's devices and kernel settings.
  systemctl --root "$pod" --quiet mask systemd-{udevd,udev-trigger,networkd,networkd-wait-online,modules-load}.service \
    systemd-{sysctl,logind}.service systemd-{udevd-control,udevd-kernel,networkd}.socket getty.target ssh.service
  # The pod's empty volume hides whatever the image has in /var/lib/containerd.
  put "$pod/etc/systemd/system/containerd.service.d/images.conf" <<'UNIT'
[Service]
ExecStartPost=/usr/bin/ctr -n k8s.io images import /opt/busybox.tar
TimeoutStartSec=600
UNIT
  put "$pod/entrypoint" 755 <<'SCRIPT'
#!/bin/sh -e
umount /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
mount --make-rshared /
systemd-machine-id-setup
container=oci exec /lib/systemd/systemd
SCRIPT
  container_image "$pod" '["unshare", "--cgroup", "/entrypoint"]' localhost/pod-node:1 | preload
}

# The real images cannot be had offline. So one image holds the real programs, under each name that kubeadm asks for.
# CoreDNS is missing from it, and its pods do not start.
add_control_plane_images() {
  local root=$work/control-plane names program
  cp -a "$debian/tools" "$root"
  install -Dt "$root/usr/local/bin" "$programs"/kube-{apiserver,controller-manager,scheduler,proxy}
  for program in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$root/usr/sbin/$program"; done
  put "$root/usr/local/bin/etcd" 755 <<'SCRIPT'
#!/usr/bin/dash
# kubeadm writes the flags of etcd 3.6. This is 3.5, which has other names for two of them.
for flag; do
  shift
  case $flag in
    --feature-gates=InitialCorruptCheck=true) flag=--experimental-initial-corrupt-check=true ;;
    --watch-progress-notify-interval=*) flag=--experimental-${flag#--} ;;
  esac
  set -- "$@" "$flag"
done
exec /usr/bin/etcd "$@"
SCRIPT
  names=$("$programs/kubeadm" config images list --kubernetes-version "$("$programs/kubeadm" version -o short)")
  # shellcheck disable=SC2086 # a word for each name
  container_image "$root" '["false"]' $names | preload
}

make_disk() { mkfs.ext4 -q -d "$vm" "$out/$1.raw" "${2:-3G}"; }

# This keeps containerd's sockets apart from any that this machine has.
mount -t tmpfs none /run
mkdir "$work"
dpkg -x "$debian"/debs/containerd_*.deb "$work/containerd"
"$here/mirror.sh" "$out/mirror" "$suite" "$debian/archive" "$programs"
make_stock
make_disk stock
if [[ $suite == bookworm ]]; then
  prepare
  add_pod_node_image
  make_disk prepared
  add_control_plane_images
  make_disk cluster 5G
fi
rm -r "$work"
