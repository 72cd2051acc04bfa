#!/usr/bin/env bash
# Packs target/release/decant into target/dist, as an archive that runs from wherever it is unpacked.
set -euo pipefail
cd "$(dirname "$0")/.."

name=decant-$(target/release/decant --version | cut -d ' ' -f 2)-$(uname -m)-linux
root=target/dist/$name
rm -rf "$root"
install -D -s target/release/decant "$root/bin/decant"
install -D -m 644 -t "$root/lib" target/release/libduckdb.so
install -D -m 644 -t "$root/lib/systemd/system" packaging/decant.service
install -D -m 644 -t "$root/share/doc/decant" README.md LICENSE data_copy.xml
cp -R docs "$root/share/doc/decant/"

"$root/bin/decant" manual "$root/share/man/man1"
for place in bash:bash-completion/completions/decant zsh:zsh/site-functions/_decant fish:fish/vendor_completions.d/decant.fish; do
  "$root/bin/decant" completions "${place%%:*}" | install -D -m 644 /dev/stdin "$root/share/${place#*:}"
done

tar --create --gzip --owner=0 --group=0 --file "$root.tar.gz" --directory target/dist "$name"
echo "$root.tar.gz"
