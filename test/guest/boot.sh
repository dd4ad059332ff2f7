# shellcheck shell=sh
# The first script to run in the guest. It mounts the host's root under an overlay in RAM, and the
# host's current directory writable.
options=trans=virtio,version=9p2000.L,msize=512000
cwd=$(cat /control/cwd)
mkdir /host /ram /new
mount -t 9p -o $options,ro,cache=loose host /host
mount -t tmpfs ram /ram
mkdir /ram/upper /ram/scratch
mount -t overlay -o lowerdir=/host,upperdir=/ram/upper,workdir=/ram/scratch root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir -p /new/dev/shm /new/run/control "/new$cwd"
ln -s /proc/self/fd /new/dev/fd
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
mount -t tmpfs shm /new/dev/shm
mount --bind /control /new/run/control
mount -t 9p -o $options,cache=mmap cwd "/new$cwd"
chroot /new /bin/bash -e /run/control/main.sh
