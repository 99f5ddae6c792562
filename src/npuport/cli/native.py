"""npuport native"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

_FOLDERS = {"RKNN": "RKNN_SDK", "NCNN": "ncnn_ROOT", "ONNXRUNTIME": "onnxruntime_ROOT"}


def command(
    bundle: Annotated[Path, typer.Argument(help="A folder made by convert.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder for the project.")],
) -> None:
    """Write a CMake project that runs a bundle from C++ or Java, with a program that checks it on the device."""
    from npuport.bundle.folder import read_bundle
    from npuport.native.project import MINI_PRESET, choose_preset, write_project

    engines = write_project(bundle, output)
    preset = choose_preset(read_bundle(bundle).manifest)
    build = output / "build" / preset
    folders = (f"-D{_FOLDERS[engine]}=FOLDER" for engine in engines)
    print(f"Wrote {output}. Name the folder of each library, build, and run the check where the model is to run:")
    if preset == MINI_PRESET:
        print("  export RK_RV1106_TOOLCHAIN=FOLDER/bin/arm-rockchip830-linux-uclibcgnueabihf")
    print(" ", shlex.join(["cmake", "-S", str(output), "--preset", preset, *folders]))
    print(" ", shlex.join(["cmake", "--build", str(build)]))
    print(" ", shlex.join([str(build / "replay"), str(bundle)]))
