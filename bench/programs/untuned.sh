#!/usr/bin/env bash
# Optimizes programs on which no limit was chosen, each trained on C headers and measured on Python's library.
# Needs Debian's ripgrep, jq, zstd, bzip2, xz-utils and mawk.
set -euo pipefail
hotcold=$(realpath "${HOTCOLD:-$(dirname "$0")/../../target/release/hotcold}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cat /usr/include/*.h /usr/include/linux/*.h > train
cat /usr/lib/python3.11/*.py > measure

try() {
    "$hotcold" optimize -o fast -- "$@" train > /dev/null 2>&1
    "$hotcold" compare fast --side-by-side --rounds "${ROUNDS:-15}" --json -- "$@" measure 2> /dev/null |
        jq -c --arg program "$1" '{$program, original_seconds} + (.results[0] | {verdict, speedup, interval})'
    rm -r fast
}

try /usr/bin/rg -j1 -c '\b(\w+\s+){3}\w+[=(]'
try gzip -c
try bzip2 -c
try xz -1 -T1 -c
try zstd -9 -c
try sort --parallel=1 -k2
try sed 's/the/a/g; /^#/d'
try grep -cE '[a-z]+_[a-z]+\('
try mawk '{ for (n = 1; n <= NF; n++) seen[$n]++ } END { for (word in seen) words++; print words }'
try perl -ne '$seen{lc $_}++ for /\w+/g; END { print scalar keys %seen }'
try jq -R 'split(" ") | map(length) | add'
