#!/usr/bin/env bash
# usage: make_jar.sh JDK OUTPUT CLASSPATH SOURCE_FOLDER [MODULE_INFO NATIVE_LIBRARY...]
# Compiles a folder of Java into a jar, and lists what it read in OUTPUT.d for Ninja.
set -euo pipefail
jdk=$1 output=$2 classpath=$3 folder=$4
shift 4

classes=$output.classes
rm -rf "$classes"
mkdir -p "$classes"
mapfile -t sources < <(find "$folder" -name '*.java')
# Short runs are quicker without the optimising compiler.
quick=(-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC)
"$jdk/bin/javac" "${quick[@]}" --release 17 -encoding UTF-8 -g -proc:none -cp "$classpath" \
  -d "$classes" "${sources[@]}" "${@:1:1}"
if (($#)); then
  mkdir -p "$classes/io/farpoint/native/$(uname -m)"
  cp "${@:2}" "$_"
fi
"$jdk/bin/jar" "${quick[@]}" --create --file "$output" -C "$classes" .
echo "$output: $(find "$folder" | sed 's/ /\\ /g' | tr '\n' ' ')" >"$output.d"
