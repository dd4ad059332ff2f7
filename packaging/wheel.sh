#!/usr/bin/env bash
# usage: packaging/wheel.sh WHEEL UCX_PREFIX OUTPUT_FOLDER
# Adds UCX with its modules to a wheel, and the other libraries that a machine may lack.
# It needs auditwheel, patchelf and wheel on PATH.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python -m zipfile -e "$1" "$work/tree"
package=$work/tree/farpoint
programs=("$package"/_native.abi3.so "$package"/farpoint)
chmod +x "${programs[@]}"
strip --strip-unneeded "${programs[@]}"

# auditwheel would rename UCX's libraries and miss its modules, which it loads by their place beside
# libucs. Farpoint's workarounds need the libraries' own names too.
mkdir -p "$package/lib/ucx"
cp "$2"/lib/libuc[mpst].so.0 "$package/lib"
cp "$2"/lib/ucx/libuc[mst]_*.so.0 "$package/lib/ucx"
install -D -m 644 "$2/etc/ucx/ucx.conf" "$package/etc/ucx/ucx.conf"

licenses=$(echo "$work"/tree/*.dist-info)/licenses
cp "$(dirname "$0")"/licenses/* "$licenses"
ldd "${programs[@]}" | awk '$3 ~ /^\/(usr\/)?lib/ { print "*/" $1 }' | sort -u | xargs dpkg -S | cut -d: -f1 |
  sort -u | while read -r name; do cp "/usr/share/doc/$name/copyright" "$licenses/$name.txt"; done

# These get names of their own, so that no other library in the process picks them up:
# - rdma-core, because UCX's modules need a newer one than most machines have.
# - Expat, which auditwheel counts on every machine having, although small images do not.
renames=()
for library in "$2"/lib/lib{ibverbs,rdmacm,mlx5,efa}.so.1 "$2"/lib/libnl{,-route}-3.so.200 \
  "$(ldd "$package/farpoint" | awk '$1 == "libexpat.so.1" { print $3 }')"; do
  name=${library##*/}
  cp "$library" "$package/lib/${name/lib/libfarpoint-}"
  patchelf --set-soname "${name/lib/libfarpoint-}" "$package/lib/${name/lib/libfarpoint-}"
  renames+=(--replace-needed "$name" "${name/lib/libfarpoint-}")
done
# libibverbs would look for the NICs' drivers in its own prefix. One that is loaded registers itself.
drivers=(--add-needed libfarpoint-mlx5.so.1 --add-needed libfarpoint-efa.so.1)
for library in "$2"/lib/libibverbs/*.so; do
  name=${library##*/}
  [[ $name != libmlx5-* && $name != libefa-* ]] || continue
  cp "$library" "$package/lib/${name/lib/libfarpoint-}"
  patchelf --set-soname "${name/lib/libfarpoint-}" "$package/lib/${name/lib/libfarpoint-}"
  drivers+=(--add-needed "${name/lib/libfarpoint-}")
done
patchelf "${drivers[@]}" "$package/lib/ucx/libuct_ib.so.0"
for file in "${programs[@]}" "$package"/lib/*.so* "$package"/lib/ucx/*; do
  patchelf "${renames[@]}" "$file"
  patchelf --force-rpath --set-rpath "\$ORIGIN:\$ORIGIN/$(realpath --relative-to="${file%/*}" "$package/lib")" "$file"
done

# The module keeps to the stable ABI of 3.10, whichever Python has built it.
sed -i -E 's/^Tag: [^-]+-[^-]+-/Tag: cp310-abi3-/' "$work"/tree/*.dist-info/WHEEL
wheel pack --dest-dir "$work" "$work/tree" >/dev/null
# CUDA must be the machine's own.
exclude=(--exclude 'libcuda*' --exclude 'libnvidia-ml*')
auditwheel repair "${exclude[@]}" --zip-compression-level 1 --wheel-dir "$3" "$work"/*.whl 2>"$work/log" ||
  { cat "$work/log" >&2; exit 1; }
ls "$3"/*.whl
