#!/usr/bin/env bash
# Runs clang-tidy on every source file that has changed, headers included, since it last passed.
set -euo pipefail
cd "$(dirname "$0")/.."

check() {
  local file=$1 passed=build/tidy/$1.passed digest
  digest=$(.env/bin/g++ -std=c++23 -MM -Isrc -isystem .env/include "$file" | tr -d '\\' | cut -d: -f2 |
    xargs cat .clang-tidy environment.yml | sha256sum)
  [[ -f $passed && $(<"$passed") == "$digest" ]] && return
  # CMake leaves the environment's own headers out of compile_commands.json.
  .env/bin/clang-tidy --quiet -p build/lint --extra-arg="-isystem$PWD/.env/include" \
    --header-filter='/(src|tests)/[a-z]+/[a-z_]+\.(h|cpp)$' "$file" 2>&1 |
    { grep -v ' warnings\? generated\.$' || true; }
  mkdir -p "$(dirname "$passed")"
  echo "$digest" >"$passed"
}
export -f check

# Most files are checked several to a unit.
sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/lint/compile_commands.json | sed "s|^$PWD/||" | grep -v /page_files.cpp |
  xargs -d '\n' -P "$(nproc)" -n 1 bash -euo pipefail -c 'check "$0"'
