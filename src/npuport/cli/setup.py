"""npuport setup"""

from typing import Annotated

from typer import Option

from npuport.cli import options
from npuport.errors import InputError


def command(
    toolkit: options.Toolkit = None,
    toolkit_python: options.ToolkitPython = None,
    arm: Annotated[bool, Option("--arm", help="Install qemu and ncnn's ARM kernels instead.")] = False,
) -> None:
    """Install Rockchip's compiler in a private environment."""
    if arm:
        from npuport.toolchain.arm import arm_python

        if toolkit or toolkit_python:
            raise InputError("--arm installs no toolkit. Leave out --toolkit and --toolkit-python.")
        print(f"ncnn's ARM kernels are ready in {arm_python()}")
        return
    from npuport.toolchain import ensure
    from npuport.toolchain.releases import PACKAGE, board_runtime

    toolchain = ensure(toolkit, toolkit_python)
    print(f"{PACKAGE} {toolchain.version} is ready in {toolchain.python}")
    print(f"Its bundles need a board with {board_runtime(toolchain.version)}.")
