#!/usr/bin/env bash
# Usage: environment.sh FILE FOLDER
# Installs the conda environment of FILE into FOLDER with the first conda client on PATH, or with a fetched micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

client=$(command -v micromamba || command -v mamba || command -v conda || true)
if [[ -z $client ]]; then
  client=$PWD/.tools/micromamba
  if [[ ! -x $client ]]; then
    echo "No micromamba, mamba or conda on PATH: fetching micromamba into .tools" >&2
    mkdir -p .tools
    curl --fail --silent --show-error --location --output "$client.part" \
      https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64
    chmod +x "$client.part"
    mv "$client.part" "$client"
  fi
  export MAMBA_ROOT_PREFIX=$PWD/.tools/mamba
fi

echo "Installing $1 into $2 with $client" >&2
rm -rf "${2:?}"
CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$client" env create --quiet --prefix "$PWD/$2" --file "$1"
