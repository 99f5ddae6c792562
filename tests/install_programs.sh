#!/bin/sh
# Installs the Debian packages that some tests use. Where it cannot, those tests skip and say what they lack,
# or with CI=true they fail.
set -u
packages="chromium cmake g++ libvulkan1 mesa-vulkan-drivers nlohmann-json3-dev ocl-icd-opencl-dev openssh-client
          openssh-server pocl-opencl-icd"
missing=""
for package in $packages; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update && apt-get -qq install -y --no-install-recommends $missing >/dev/null && exit 0
fi
echo "Some tests will skip, or with CI=true fail. For all of them, install:$missing" >&2
