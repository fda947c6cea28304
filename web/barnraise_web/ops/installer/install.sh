#!/bin/sh
# Installs a Barnraise site's agent for this user. Run it again to upgrade.
# It finds or fetches a Python, and the agent's wheel does the rest.
# Nothing happens before the last line, so a download that is cut off does nothing.

site='@SITE@'
wheel='@WHEEL@'

fail() {
  echo "barnraise: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null 2>&1
}

download() {
  if has curl; then
    curl -fsSL --connect-timeout 30 --retry 2 -o "$2" "$1"
  else
    wget -q --timeout 30 --tries 3 -O "$2" "$1"
  fi
}

hash_of() {
  if has sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1
}

choose_uv() {
  machine="$(uname -s) $(uname -m)"
  # A terminal under Rosetta says x86_64.
  if [ "$machine" = 'Darwin x86_64' ] && [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ]; then
    machine='Darwin arm64'
  fi
  case $machine in
    'Linux x86_64') uv_path='@UV_LINUX_X86_PATH@' uv_hash='@UV_LINUX_X86_HASH@' ;;
    'Linux aarch64') uv_path='@UV_LINUX_ARM_PATH@' uv_hash='@UV_LINUX_ARM_HASH@' ;;
    'Darwin arm64') uv_path='@UV_MAC_PATH@' uv_hash='@UV_MAC_HASH@' ;;
    MINGW* | MSYS* | CYGWIN*) fail "On Windows, use the PowerShell line on $site/contribute/." ;;
    *) fail "torch has no build for $machine. Use 64-bit Linux or Windows, or a Mac with Apple silicon." ;;
  esac
}

find_python() {
  for python in "$program"/python/cpython-*/bin/python3 python3 python3.13 python3.12 python3.11 python3.14; do
    python=$(command -v "$python") || continue
    # On a Mac that one is too old, and may open a window that offers Xcode.
    [ "$machine $python" != 'Darwin arm64 /usr/bin/python3' ] || continue
    "$python" -I "$installer" check >/dev/null 2>&1 && return 0
  done
  return 1
}

fetch_python() {
  UV_PYTHON_INSTALL_DIR="$program/python" UV_PYTHON_INSTALL_BIN=0 UV_CACHE_DIR="$scratch/cache" \
    UV_SYSTEM_CERTS="${UV_SYSTEM_CERTS:-1}" "$1" python install '@PYTHON@' && find_python
}

fetch_uv() {
  index=${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-${PIP_INDEX_URL:-}}}
  index=${index%/}
  { [ -n "$index" ] && download "${index%/simple}/$uv_path" "$scratch/uv.zip"; } ||
    download "@UV_HOST@/$uv_path" "$scratch/uv.zip" ||
    fail 'Could not download uv from PyPI. Check the network and https_proxy, or install uv or Python @PYTHON@.'
  [ "$(hash_of "$scratch/uv.zip")" = "$uv_hash" ] ||
    fail 'The download of uv does not have the right hash. Try again, or install uv or Python @PYTHON@.'
  if has unzip; then
    unzip -p "$scratch/uv.zip" '*/scripts/uv'
  else
    # gzip can read one entry of a zip, and then warns of the others.
    tail -c '+@UV_ENTRY@' "$scratch/uv.zip" | gzip -dc 2>/dev/null
  fi >"$scratch/uv"
  chmod +x "$scratch/uv"
  export UV_CREDENTIALS_DIR="$scratch" # Or it leaves a lock file in a folder of its own.
}

main() {
  set -u
  choose_uv
  program="${XDG_DATA_HOME:-$HOME/.local/share}/barnraise/program"
  { (umask 077 && mkdir -p "$program") && scratch=$(mktemp -d "$program/download.XXXXXX"); } ||
    fail "Cannot write to $program. Check its rights and the disk."
  trap 'rm -rf "$scratch"' EXIT
  trap 'exit 130' HUP INT TERM

  download "$site/install/$wheel" "$scratch/$wheel" ||
    fail "Could not download the agent from $site. Check the network, and try again."
  installer="$scratch/$wheel/barnraise/upkeep/installer"
  if ! find_python; then
    echo 'Fetching Python @PYTHON@...'
    { has uv && fetch_python uv; } || { fetch_uv && fetch_python "$scratch/uv"; } ||
      fail 'Could not get Python. Install Python @PYTHON@, or set UV_PYTHON_INSTALL_MIRROR, and try again.'
  fi
  "$python" -I "$installer" install "$program" || exit

  # shellcheck disable=SC3013 # Every shell in use has -ef.
  if [ "$(command -v barnraise)" -ef "$program/bin/barnraise" ]; then
    echo "Next: barnraise link $site"
  elif [ "$HOME/.local/bin/barnraise" -ef "$program/bin/barnraise" ]; then
    echo "Next: ~/.local/bin/barnraise link $site"
  else
    echo "Next: \"$program/bin/barnraise\" link $site"
  fi
}

{ main </dev/null; }
