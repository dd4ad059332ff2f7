#!/usr/bin/env bash
# usage: make_docs.sh JDK SOURCES_JAR JAVADOC_JAR SOURCE_FOLDER MODULE_INFO
# Makes the two jars that an IDE shows, and lists what it read in SOURCES_JAR.d for Ninja.
set -euo pipefail
jdk=$1 sources_jar=$2 javadoc_jar=$3 folder=$4 module_info=$5

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$folder" "$work/sources"
cp "$module_info" "$work/sources"
# Short runs are quicker without the optimising compiler.
quick=(-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC)
"$jdk/bin/javadoc" "${quick[@]}" --release 17 -encoding UTF-8 -quiet -notimestamp \
  -Xdoclint:all,-missing -Werror -windowtitle Farpoint --source-path "$work/sources" \
  --module io.farpoint -d "$work/javadoc"
"$jdk/bin/jar" "${quick[@]}" --create --file "$sources_jar" -C "$work/sources" .
"$jdk/bin/jar" "${quick[@]}" --create --file "$javadoc_jar" -C "$work/javadoc" .
echo "$sources_jar: $(find "$folder" | sed 's/ /\\ /g' | tr '\n' ' ')" >"$sources_jar.d"
