#!/usr/bin/env bash
# usage: run_tests.sh JDK BUILD_FOLDER CLASSPATH [TAG_EXPRESSION]
set -euo pipefail
output=$(mktemp)

# A full run saves its loaded classes, which spares an emulated guest most of its start-up.
archive=$2/tests.jsa
trap 'rm -f "$output" "$archive.$$"' EXIT
if (($# == 3)); then
  options=(-XX:+AlwaysPreTouch "-XX:ArchiveClassesAtExit=$archive.$$")
else
  options=("-XX:SharedArchiveFile=$archive")
fi
"$1/bin/java" -Xcheck:jni -Xms64m -Xmx64m -XX:MaxDirectMemorySize=1g -XX:+UseSerialGC \
  -XX:TieredStopAtLevel=1 '-Xlog:cds*=off' "${options[@]}" -Dfarpoint.build="$2" \
  -Djava.library.path="$2" -cp "$2/tests.jar:$3" io.farpoint.test.Runner "${@:4}" 2>&1 | tee "$output"
# Another run may be reading the archive, so it is replaced whole.
[[ ! -f $archive.$$ ]] || mv -f "$archive.$$" "$archive"
# -Xcheck:jni only prints most of what it finds.
! grep -E 'in native method|WARNING: JNI|handler modified|Exception in thread' "$output"
