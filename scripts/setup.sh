# Sourced by the other scripts.

# need PROGRAM PACKAGE: installs the Debian package unless the program is on PATH.
need() {
  local program=$1 package=$2 as_root=()
  if command -v "$program" >/dev/null; then
    return
  fi
  if ! command -v apt-get >/dev/null; then
    echo "$program is needed: install $package, or your system's equivalent" >&2
    exit 1
  fi
  echo "Installing $package"
  if ((EUID != 0)); then
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update --quiet >/dev/null
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --quiet --no-install-recommends "$package" >/dev/null
}
