#!/usr/bin/env bash
# usage: packaging/pack.sh BUILD OUTPUT_FOLDER
# Makes a .deb of a build whose prefix is /usr, and an archive of the sources.
set -euo pipefail
umask 022
source=$(realpath "$(dirname "$0")/..")
build=$(realpath "$1")
mkdir -p "$2"
output=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

root=$work/debian/farpoint
meson install -C "$build" --quiet --strip --skip-subprojects --destdir "$root"
version=$("$root/usr/bin/farpoint" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
gzip -9n "$root/usr/share/man/man1/farpoint.1"
mkdir -p "$root/DEBIAN" "$root/usr/share/doc/farpoint"
cp -r "$source"/{README.md,docs} "$root/usr/share/doc/farpoint"
cp "$source/LICENSE" "$root/usr/share/doc/farpoint/copyright"

printf 'Source: farpoint\n\nPackage: farpoint\nArchitecture: any\n' >debian/control
depends=$(dpkg-shlibdeps -O "$root/usr/bin/farpoint" "$root"/usr/lib/*/libfarpoint.so.*.*.*)
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
cat >"$root/DEBIAN/control" <<END
Package: farpoint
Version: $version
Architecture: $architecture
Maintainer: The Farpoint project
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Recommends: ibverbs-providers, libhwloc-plugins
Section: net
Priority: optional
Description: put, get and flush between processes, over UCX
 The farpoint command, the C++ library with its headers, and the Java bindings.
END
dpkg-deb --root-owner-group -Zgzip --build "$root" "$output/farpoint_${version}_$architecture.deb" >/dev/null

# The archive takes every file that git does not ignore. So it holds the sources that were just
# built, committed or not, and it can be made outside a repository.
git init --quiet --bare index
git -C "$source" --git-dir "$work/index" --work-tree "$source" ls-files -z --others --exclude-standard |
  tar -C "$source" --null -T - --owner 0 --group 0 --transform "s,^,farpoint-$version/,S" \
    -czf "$output/farpoint-$version.tar.gz"
ls "$output"/farpoint[-_]"$version"*
