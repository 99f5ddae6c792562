"""`npuport export`: writes a bundle of one stage as its vendor's bare file."""

import logging
import tempfile
from pathlib import Path

from npuport.bundle.folder import Bundle, read_bundle
from npuport.bundle.paths import list_golden
from npuport.errors import InputError, PortError
from npuport.npz import read_npz
from npuport.options import ConvertOptions
from npuport.parity.record import read_parity
from npuport.porting.plan import PLAN, read_plan
from npuport.report.inputs import describe_image_input
from npuport.targets import backend_of
from npuport.workflows.convert import convert_with

log = logging.getLogger(__name__)


def export(bundle: str | Path, file: str | Path) -> list[Path]:
    opened, file = read_bundle(bundle), Path(file)
    backend = backend_of(opened.manifest.target)
    backend.check_export(opened, file)
    if file.resolve().is_relative_to(opened.folder):
        raise InputError(f"{file} is inside the bundle. Write it somewhere else.")
    with tempfile.TemporaryDirectory() as scratch:
        written = backend.export(opened, _rejoined(opened, Path(scratch)), file)
    for line in describe_image_input(opened.manifest):
        log.warning("%s", line)
    return written


def _rejoined(bundle: Bundle, scratch: Path) -> Bundle:
    """The bundle; or where its ends are on the CPU only for speed, a gated build of it in one piece."""
    plans, parity = read_plan(bundle.file(PLAN)), read_parity(bundle)
    (name, graph), *others = plans.graphs.items()
    plan, original = graph.buckets[0].plan, bundle.manifest.graphs[name].reference
    moves = [repair for repair in plan.repairs if repair.kind == "speed"]
    optional = {node for repair in moves for node in repair.nodes}
    if others or len(graph.buckets) > 1 or plan.cuts or not (original and optional) or set(plan.cpu) - optional:
        return bundle
    if plan.pixels and plan.built_in_tail:
        return bundle  # Its file ends at the head convolutions.
    log.warning("The bundle keeps %d nodes on the CPU for speed. Building it again in one piece.", len(optional))
    plan = plan.model_copy(update={"cpu": (), "repairs": tuple(each for each in plan.repairs if each not in moves)})
    graph = graph.model_copy(update={"buckets": (graph.buckets[0].model_copy(update={"plan": plan}),)})
    (scratch / PLAN).write_text(plans.model_copy(update={"graphs": {name: graph}}).model_dump_json(), encoding="utf-8")
    try:
        options = ConvertOptions(
            bundle.file(original),
            target=plans.target,
            output=scratch / "bundle",
            samples=[read_npz(bundle.file(each.inputs)) for each in list_golden(bundle.manifest, name)],
            task="none",
            precision=plans.precision,
            plan=scratch / PLAN,
            min_cosine=parity.limits.cosine,
            max_nrmse=parity.limits.nrmse,
            min_equal=parity.limits.equal,
            toolkit=backend_of(plans.target).find_toolkit(bundle.manifest),
            repairs_plan=plan.built_in_tail,
        )
        done = convert_with(options)
    except PortError as error:
        raise PortError(f"In one piece, the model cannot be converted. {str(error).splitlines()[0]}") from None
    return read_bundle(done.path)
