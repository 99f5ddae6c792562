"""npuport cache"""

import json
from typing import Annotated

from typer import Option

from npuport.cli import options
from npuport.errors import InputError


def command(
    clear: Annotated[bool, Option("--clear", help="Remove the cached builds.")] = False,
    toolkits: Annotated[bool, Option("--toolkits", help="With --clear, remove the toolkits and qemu too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what npuport keeps on this machine, or clear it."""
    from npuport import build_cache
    from npuport.cache import LIMIT_VARIABLE, cache_folder, cache_limit, size_of
    from npuport.toolchain import VERSIONS, arm, store

    if toolkits and not clear:
        raise InputError("--toolkits goes with --clear.")
    limit = cache_limit()
    if clear:
        build_cache.trim(0)
    for environment in (*map(store.toolkit, VERSIONS), *arm.environments()) if toolkits else ():
        environment.remove()
    builds = sum(map(size_of, build_cache.entries()))
    installed = {version: size for version in VERSIONS if (size := size_of(store.toolkit(version).home))}
    emulator = size_of(arm.home())
    if as_json:
        sizes = {"builds": builds, "limit": limit, "toolkits": installed, "arm": emulator}
        print(json.dumps({"folder": str(cache_folder()), **sizes}))
        return
    print(f"Cache: {cache_folder()}")
    print(f"  Builds: {builds / 2**20:,.0f} MiB of {limit / 2**20:,.0f} MiB, which {LIMIT_VARIABLE} sets")
    for version, size in installed.items():
        print(f"  Toolkit {version}: {size / 2**20:,.0f} MiB")
    if emulator:
        print(f"  ARM emulator: {emulator / 2**20:,.0f} MiB")
