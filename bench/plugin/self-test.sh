#!/bin/sh
# Builds this project's tests through the plugin, with its cost models off, and runs them.
# Usage: self-test.sh PLUGIN [ARGUMENTS OF CARGO TEST]
set -eu
plugin=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
host=$(rustc --print host-tuple)
# Cargo cannot see that the plugin or its options have changed.
target=$(mktemp -d)
trap 'rm -rf "$target"' EXIT

# The options are for the link only: tests of the plugin choose their own.
cat > "$target/linker" <<END
#!/bin/sh
HOTCOLD_OPTIONS=force,stats exec clang-22 -fuse-ld=lld -Wl,--load-pass-plugin='$plugin' "\$@" 2>> '$target/log'
END
chmod +x "$target/linker"
export RUSTFLAGS="-Clinker-plugin-lto -Clinker=$target/linker"
cargo test --release --target "$host" --target-dir "$target" "$@" || { grep -v ^hotcold- "$target/log"; exit 1; }
for name in Outlined Inlined; do
  grep -o " $name=[0-9]*" "$target/log" | awk -F= -v name="$name" '{ sum += $2 } END { print name, sum }'
done
