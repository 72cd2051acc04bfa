#!/usr/bin/env bash
# Usage: duckdb-library.sh VERSION FOLDER
# Fetches DuckDB's prebuilt library, from its makers' npm package, and checks it against a pinned checksum.
set -euo pipefail

version=$1 folder=$2
case "$version $(uname -sm)" in
  '2.0.0 Linux x86_64') package=x64@2.0.0-r.1 checksum=2f9b6e86ad150db10be37ba9488840ef80d13e5bc19cc9c38a67f0969ef3e556 ;;
  '2.0.0 Linux aarch64') package=arm64@2.0.0-r.1 checksum=7beb1a3497a24a5ae4de0fbd530d369ef32c557e64fef2ccf332ae4e1308a2d5 ;;
  '1.4.1 Linux x86_64') package=x64@1.4.1-r.4 checksum=b8f80298a464b20baa35466cd1dec75776dad98a1489267b70a212b30c8d1837 ;;
  '1.4.1 Linux aarch64') package=arm64@1.4.1-r.4 checksum=797fc8a444fe9445a0fb9875b5887710964fc32ab9c58f2344082c0c5e180082 ;;
  *)
    echo "error: no prebuilt DuckDB $version is pinned for $(uname -sm). 'cargo build --release' compiles it." >&2
    exit 1
    ;;
esac
if ! command -v npm >/dev/null; then
  echo "error: npm is needed to fetch DuckDB's library. Install it, or use 'cargo build --release'." >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "Fetching DuckDB $version" >&2
(cd "$work" && npm pack --loglevel=error "@duckdb/node-bindings-linux-$package" >/dev/null)
echo "$checksum  $(echo "$work"/*.tgz)" | sha256sum --check --quiet
tar -xzf "$work"/*.tgz -C "$work"
mkdir -p "$folder"
mv "$work/package/duckdb.node" "$work/package/libduckdb.so" "$folder/"
