# shellcheck shell=bash
# Copies programs and their libraries into a folder that runs on a machine with nothing installed.

# The C library and the CUDA driver must match the machine that runs the programs.
machine_libraries='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|cuda|nvidia-ml))\.so'

# bundle FOLDER UCX_PREFIX PROGRAM...: each PROGRAM is a path in build/, and keeps it in FOLDER.
bundle() {
  local folder=$1 ucx=$2 name path
  rm -rf "$folder"
  mkdir -p "$folder"/{bin,lib/ucx}
  (cd build && cp -P --parents "${@:3}" test/device/simulator/*.so.1 "../$folder")
  cp "$ucx/bin/ucx_perftest" "$folder/bin"
  cp "$ucx"/lib/ucx/*.so.0 "$folder/lib/ucx"
  # UCX's verbs modules need its own rdma-core, which loads only the drivers of its own version.
  for path in "$ucx"/lib/libibverbs/*-rdmav*.so; do
    name=$(readelf -d "$path" | grep -oP 'soname: \[\K[^]]+' || basename "$path")
    cp "$path" "$folder/lib/$name"
    # UCX links some of them by another name, and must get the same copy.
    [[ $name == "${path##*/}" ]] || ln -s "$name" "$folder/lib/${path##*/}"
  done
  (cd build && LD_LIBRARY_PATH=$ucx/lib ldd "${@:3}" "$ucx/bin/ucx_perftest" "$ucx"/lib/{ucx/*.so.0,libibverbs/*.so}) |
    awk '$2 == "=>" && $3 ~ /^\// && !seen[$1]++ { print $1, $3 }' |
    while read -r name path; do
      [[ $name =~ $machine_libraries || -e $folder/lib/ucx/$name ]] || cp "$path" "$folder/lib/$name"
    done
  find "$folder" -type f -exec strip --strip-unneeded {} +
}
