#!/usr/bin/env bash
# Unpacks Debian's builds of the servers that precis works with into .tools/peers, leaving the system's apt untouched.
# Usage: peers.sh NAME...   with the names below.
# A peer that cannot be had is reported and left out; the tests that need it then skip.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A packages=([prometheus-2.53]=prometheus/trixie [prometheus-3]=prometheus/sid [victoria-metrics]=victoria-metrics/sid
  [alertmanager]=prometheus-alertmanager/sid [node-exporter]=prometheus-node-exporter/sid
  [postgresql.jar]=libpostgresql-jdbc-java/trixie [haproxy]=haproxy/bookworm)
# Shared libraries that a base system lacks. They go into NAME-libraries, for LD_LIBRARY_PATH.
declare -A libraries=([haproxy]="liblua5.3-0/bookworm libopentracing-c-wrapper0/bookworm libopentracing1/bookworm")
peers=$PWD/.tools/peers
wanted=()
for name in "$@"; do [[ -e $peers/$name ]] || wanted+=("$name"); done
((${#wanted[@]})) || exit 0

give_up() {
  echo "Leaving out ${wanted[*]}: $1" >&2
  exit 0
}

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
command -v apt-get >/dev/null && [[ -f $keyring ]] || give_up "they need Debian's apt and keyring"
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$|/debian.list/?$' | sed -n 1p || true)
[[ -n $mirror ]] || give_up "apt has no Debian mirror"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$peers" "$work"/{lists/partial,cache/archives/partial,parts}
printf "deb [signed-by=$keyring] $mirror %s main\n" bookworm trixie sid >"$work/sources.list"
apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/sources.list" -o "Dir::Etc::sourceparts=$work/parts"
  -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update || give_up "apt could not list bookworm, trixie and sid"

# Debian's Alertmanager reads its templates from a fixed path. This copy gets a relative one of the same length.
relocate_templates() {
  cp -rT "$1/usr/share/prometheus/alertmanager" "$peers/alertmanager-templates"
  LC_ALL=C sed -i 's|/usr/share/prometheus/alertmanager|./usr/share/alertmanager-templates|g' "$2"
}

for name in "${wanted[@]}"; do
  package=${packages[$name]}
  read -ra needed <<<"${libraries[$name]:-}"
  library_folder=$work/$name/usr/lib/x86_64-linux-gnu
  case $name in
    *.jar) program=$work/$name/usr/share/java/$name trial=(test -e "$program") ;;
    haproxy) program=$work/$name/usr/sbin/$name trial=("$program" -v) ;;
    *) program=$work/$name/usr/bin/${package%/*} trial=("$program" --version) ;;
  esac
  mkdir "$work/$name"
  if (cd "$work/$name" && "${apt[@]}" download "$package" "${needed[@]}" &&
    printf '%s\n' ./*.deb | xargs -I{} dpkg -x {} . &&
    LD_LIBRARY_PATH=$library_folder "${trial[@]}" >/dev/null 2>&1); then
    [[ $name != alertmanager ]] || relocate_templates "$work/$name" "$program"
    ((${#needed[@]} == 0)) || cp -rT "$library_folder" "$peers/$name-libraries"
    mv "$(realpath "$program")" "$peers/$name"
  else
    echo "Leaving out $name: Debian's $package does not install or run here" >&2
  fi
done
