#!/bin/bash
# image.sh PACKAGE DIRECTORY: unpacks a Debian kernel, which is never installed, into DIRECTORY
# beside an initramfs of the modules that the guest needs.
set -euo pipefail
package=$1 image=$2
[[ ! -f $image/initrd ]] || exit 0

modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay crc32_generic rdma_rxe rdma_ucm veth
  virtio_net sch_netem bridge)
PATH=$PATH:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p root/{bin,modules,control}

concrete=$(apt-cache depends "$package" | awk '/Depends: linux-image-/ {print $2}')
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${concrete:-$package}"
dpkg -x ./*.deb kernel
[[ -d kernel/lib/modules ]] || ln -s usr/lib kernel/lib
release=$(ls kernel/lib/modules)
depmod -b kernel "$release"
modprobe -C /dev/null -d kernel -S "$release" -a --show-depends "${modules[@]}" |
  awk '$1 == "insmod" && !seen[$2]++ {printf "%02d %s\n", ++n, $2}' |
  while read -r order file; do xz -dcf "$file" >"root/modules/$order-${file##*/}"; done

cp "$(command -v busybox)" root/bin/
cat >root/init <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio control /control && sh -e /control/boot.sh
poweroff -f
END
chmod +x root/init
cp "kernel/boot/vmlinuz-$release" "$image/vmlinuz"
(cd root && find . | cpio --quiet -o -H newc -R 0:0) >"$image/initrd.new"
mv "$image/initrd.new" "$image/initrd"
