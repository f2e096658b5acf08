#!/usr/bin/env bash
# Clones the last commit, and there runs the demo, makes the package and follows the manual, with nothing from this checkout.
set -euo pipefail
origin=$(cd "$(dirname "$0")/.." && pwd)
clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT

git clone --quiet "file://$origin" "$clone/precis"
cd "$clone/precis"
PATH=${PATH//"$origin/.env/bin:"/}
unset MAKEFLAGS MAKELEVEL PRECIS
make demo package
.env/bin/python -m pytest tests/test_package.py tests/test_manual.py
