"""npuport bench"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npuport.cli import options
from npuport.errors import InputError

if TYPE_CHECKING:
    from npuport.workflows.bench import GraphTimings

_HEADINGS = ("Threads", "Load ms", "Median ms", "p95 ms", "Memory MB", "Size MB")


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle from `npuport convert`.")],
    threads: Annotated[str | None, typer.Option(metavar="1,2,4", help="The thread counts to try.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed calls, after a warm-up. A slow model gets fewer.")] = 50,
    sample: Annotated[Path | None, typer.Option("--input", help="Time this file and not a golden input.")] = None,
    graph: Annotated[str | None, typer.Option(help="Only this graph, where the bundle has several.")] = None,
    vulkan: Annotated[bool, typer.Option("--vulkan", help="Run ncnn on a GPU, if there is one.")] = False,
    as_json: options.Json = False,
) -> None:
    """Measure a bundle's load time, latency, memory and size, beside the original in ONNX Runtime.

    Each row is measured in a fresh process, and its memory is what loading and running add to that. A slow model gets
    at least 5 runs, and no more after 10 seconds. An RKNN bundle is timed only on a board; on a PC you get its
    predicted time.
    """
    from npuport.workflows.bench import bench

    counts = options.numbers("--threads", threads) or []
    if not all(count >= 1 and count.is_integer() for count in counts):
        raise InputError(f'--threads "{threads}" is not whole numbers from 1 up, such as 1,2,4.')
    found = bench(bundle, [int(count) for count in counts], runs, sample, graph, vulkan)
    if as_json:
        print(found.model_dump_json())
        return
    for name, timings in found.graphs.items():
        print("\n".join(_lines(name, found.target, timings)))


def _lines(name: str, target: str, graph: "GraphTimings") -> list[str]:
    from npuport.report.latency import describe_prediction

    lines = [f"Graph {name!r}, on " + ", ".join(f"{key!r} {list(shape)}" for key, shape in graph.inputs.items())]
    if graph.estimate:
        lines.append(
            f"  {target}: no NPU here, so nothing is timed. The compiler's estimate, which is not a latency: at least "
            f"{graph.estimate.cycles:,} cycles and {graph.estimate.round_trips} trips to the CPU. "
            f"Size {graph.size_bytes / 1e6:.2f} MB."
        )
        lines += [f"  {line}" for line in describe_prediction(graph.estimate)]
    if graph.timings:
        lines.append(f"  {'Engine':<26}" + "".join(f"{heading:>11}" for heading in _HEADINGS))
    for each in graph.timings:
        figures = (each.load_ms, each.median_ms, each.p95_ms, each.peak_memory_bytes / 1e6, each.size_bytes / 1e6)
        lines.append(f"  {each.engine:<26}{each.threads:>11}" + "".join(f"{figure:>11.2f}" for figure in figures))
    return lines
