"""npuport run"""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from npuport.cli.output import show_error
from npuport.errors import InputError, PortError


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle from `npuport convert`.")],
    inputs: Annotated[
        list[Path], typer.Argument(help=".npz files keyed by input name, images or audio, or folders of them.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results, <stem>.npz each.")],
    core_mask: Annotated[int, typer.Option(help="NPU cores as bits: 1, 2, 4, 3 or 7. With 0 the driver chooses.")] = 0,
    threads: Annotated[int, typer.Option(help="For ncnn and CPU stages. With 0 each engine chooses.")] = 0,
    light_mode: Annotated[bool, typer.Option(help="ncnn frees each tensor after its last use.")] = True,
    vulkan: Annotated[bool, typer.Option("--vulkan", help="Run ncnn on a GPU, if there is one.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse an input outside the checked range.")] = False,
    graph: Annotated[str | None, typer.Option(help="Which graph to run, where the bundle has several.")] = None,
) -> None:
    """Run a bundle on files: in ncnn, on the NPU of a board, or on the simulator.

    Each result is keyed by output name. Inputs are read as samples are. Two inputs with one stem, or a result that
    would overwrite an input, are refused before any work. A bad file gets a message, the others go on, and the exit
    status is 2, or 1 if only an engine has failed.
    """
    import npuport
    from npuport.bundle.folder import read_bundle
    from npuport.running import plan_results, read_inputs, write_result

    opened = read_bundle(bundle)
    graphs = opened.manifest.graphs
    if graph is None and len(graphs) == 1:
        graph = next(iter(graphs))
    if graph is None or graph not in graphs:
        raise InputError(f"Pass --graph with one of this bundle's graphs: {', '.join(graphs)}.")
    status, model = 0, None
    with contextlib.ExitStack() as stack:
        for file, result in plan_results(opened, inputs, output).items():
            try:
                feed = read_inputs(file, graphs[graph], opened.manifest.task)
            except InputError as error:
                show_error(error)
                status = error.exit_status
                continue
            # Loaded only for a readable file: the simulator takes seconds to start.
            model = model or stack.enter_context(
                npuport.load(
                    bundle, core_mask=core_mask, threads=threads, light_mode=light_mode, vulkan=vulkan, strict=strict
                )
            )
            try:
                write_result(result, model.run(feed, graph=graph))
            except (InputError, PortError) as error:
                show_error(f"{file}: {error}")
                status = max(status, error.exit_status)
            else:
                print(result, flush=True)
    if status:
        raise typer.Exit(status)
