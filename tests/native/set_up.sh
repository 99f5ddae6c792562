#!/bin/sh
# set_up.sh FOLDER: installs what `make test-native` needs, on Debian or Ubuntu. What is there already is kept.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
python=${PYTHON:-python3}

packages="cmake g++ make g++-aarch64-linux-gnu g++-arm-linux-gnueabihf qemu-user libkissfft-dev"
command -v javac >/dev/null || packages="$packages default-jdk-headless"
if ! dpkg -s $packages >/dev/null 2>&1; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update
    $sudo apt-get install -y --no-install-recommends $packages
fi

if [ ! -e "$folder/onnxruntime/lib/libonnxruntime.so" ]; then
    command -v micromamba >/dev/null || { echo "Install micromamba, which fetches ONNX Runtime." >&2; exit 3; }
    micromamba create -y -p "$folder/onnxruntime" -c conda-forge onnxruntime-cpp
fi

[ -d "$folder/ziglang" ] || "$python" -m pip install --no-compile --target "$folder" ziglang

# A build with other options is replaced.
options=$(dirname "$0")/ncnn.cmake
if ! cmp -s "$options" "$folder/ncnn/options.cmake"; then
    rm -rf "$folder/ncnn"
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    version=$("$python" -c 'import importlib.metadata; print(importlib.metadata.version("ncnn"))')
    # The source package takes today's date for its version, so pip unpacks it and then turns it down.
    TMPDIR=$scratch "$python" -m pip download --no-clean --no-deps --no-binary ncnn "ncnn==$version" -d "$scratch" \
        >"$scratch/log" 2>&1 || true
    set -- "$scratch"/pip-download-*/ncnn*/CMakeLists.txt
    [ -f "$1" ] || { cat "$scratch/log" >&2; exit 3; }
    cmake -C "$options" -S "$(dirname "$1")" -B "$scratch/build"
    cmake --build "$scratch/build" --parallel "${JOBS:-$(nproc)}"
    cmake --install "$scratch/build" --prefix "$folder/ncnn"
    cp "$options" "$folder/ncnn/options.cmake"
fi
