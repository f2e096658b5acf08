#!/usr/bin/env bash
# Packs the release build as FOLDER/precis-VERSION-linux-ARCH.tar.gz, and prints that path.
set -euo pipefail
folder=$(realpath "$1")
cd "$(dirname "$0")/.."

name=$(build/release/precis --version | tr ' ' -)-linux-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
.env/bin/cmake --install build/release --component program --strip --prefix "$stage/$name" >/dev/null
tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w --file "$folder/$name.tar.gz" -C "$stage" "$name"
echo "$folder/$name.tar.gz"
