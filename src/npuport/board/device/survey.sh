# Prints what the device has, a line a fact. Arguments: its Python, then the modules to look for.
python=$1
shift
text() { cat "$@" 2>/dev/null | tr '\000\n' '  '; }
echo "machine=$(uname -m)"
echo "cpus=$(nproc 2>/dev/null)"
echo "android=$(getprop ro.build.version.release 2>/dev/null)"
echo "compatible=$(text /proc/device-tree/compatible)"
echo "driver=$(text /sys/kernel/debug/rknpu/version /proc/rknpu/version /sys/module/rknpu/version)"
# By the kernel's configuration, the driver makes either a device of its own or DRM nodes beside those of the display.
nodes= usable=
if [ -e /dev/rknpu ] || [ -e /sys/class/misc/rknpu ]; then nodes=/dev/rknpu; fi
for entry in /sys/class/drm/*; do
    grep -qis '^DRIVER=rknpu$' "$entry/device/uevent" && nodes="$nodes /dev/dri/${entry##*/}"
done
for node in $nodes; do
    # Only opening it shows what a container or SELinux forbids.
    [ -e "$node" ] && (true <>"$node") 2>/dev/null && usable="$usable $node"
done
echo "nodes=$nodes"
echo "usable=$usable"
for library in /usr/lib/librknnrt.so /usr/lib64/librknnrt.so /vendor/lib64/librknnrt.so /vendor/lib/librknnrt.so \
    /usr/lib/librknnmrt.so /oem/usr/lib/librknnmrt.so; do
    # The vendor's quick-start guide reads the version from this text. The file's name can be out of date.
    version=$(cat $library 2>/dev/null | tr '\000' '\n' | grep -a 'librknnm*rt version' | head -n 1)
    if [ -n "$version" ]; then
        echo "library=$library"
        echo "runtime=$version"
        break
    fi
done
for tool in tar sha256sum; do
    command -v $tool >/dev/null && echo "$tool=yes"
done
echo "python=$("$python" -c 'import platform; print(platform.python_version())' 2>/dev/null)"
for module in "$@"; do
    # A process each, since a library that was built for a newer CPU crashes on import.
    "$python" -c "import $module as it; print('module.$module=' + getattr(it, '__version__', 'installed'))" 2>/dev/null
done
exit 0
