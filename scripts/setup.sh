# Sourced by the other scripts.

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# update_packages PROGRAM PACKAGE: reads the list of Debian's packages, or says what to install.
update_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "$1 is needed: install $2, or your system's equivalent" >&2
    exit 1
  fi
  echo "Installing $2"
  as_root apt-get update --quiet >/dev/null
}

# need PROGRAM PACKAGE: installs the Debian package unless the program is on PATH.
need() {
  local program=$1 package=$2
  if command -v "$program" >/dev/null; then
    return
  fi
  update_packages "$program" "$package"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --quiet --no-install-recommends "$package" >/dev/null
}

# borrow PROGRAM PACKAGE...: unless the program is on PATH, unpacks it alone into target/tools, from
# the first of the Debian packages that exists. Installing the package would also start its server.
borrow() {
  local program=$1 tools=$PWD/target/tools package
  PATH=$PATH:$tools/usr/bin
  if command -v "$program" >/dev/null; then
    return
  fi
  update_packages "$program" "$2"
  mkdir -p "$tools"
  for package in "${@:2}"; do
    if (cd "$tools" && apt-get download "$package") >/dev/null 2>&1; then
      dpkg-deb --fsys-tarfile "$tools/$package"_*.deb | tar --extract --directory "$tools" "./usr/bin/$program"
      rm "$tools/$package"_*.deb
      return
    fi
  done
  echo "$program is needed, and none of these could be downloaded: ${*:2}" >&2
  exit 1
}
