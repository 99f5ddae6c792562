"""Opens a bundle: its accelerated stages on the engines of its target, and the others on the CPU."""

from functools import partial
from pathlib import Path

from npuport.arrays import Runner
from npuport.bundle.folder import Bundle, read_bundle
from npuport.bundle.manifest import Device, Stage
from npuport.errors import InputError, MissingError
from npuport.runtime.kernel import PLATFORM, Library, OperatorEngine
from npuport.runtime.model import Model
from npuport.runtime.trust import check_trust
from npuport.targets import find_backend, list_targets
from npuport.targets.backend import Backend, Engines, RunOptions

MOST_THREADS = 1024


def load(
    bundle: str | Path,
    *,
    core_mask: int = 0,
    threads: int = 0,
    light_mode: bool = True,
    vulkan: bool = False,
    trust_code: bool = False,
    strict: bool = False,
) -> Model:
    """Open a bundle, to be run with the original model's names, shapes, layouts and types.

    The first bucket of each graph is opened now, and any other by the first input that needs it.

    Args:
        bundle: A folder that `convert` has published.
        core_mask: The NPU cores, as bits. With 0 the driver chooses, and `Model.map` uses them all. rk3576 also takes
            1, 2 and 3; rk3588 also takes 4 and 7; a chip with one core takes 1. The simulator only checks the value.
        threads: The threads for ncnn and for CPU stages. With 0 each engine chooses, and ncnn takes the big cores.
        light_mode: Whether ncnn frees each tensor after its last use, which saves memory.
        vulkan: Whether ncnn runs on the GPU, in float32. With no Vulkan device it warns and uses the CPU.
        trust_code: Whether to load the native code of custom operators. It is not needed by the user who converted the
            bundle, or after `npuport op trust`.
        strict: Whether an input outside the range that the gate has checked is an error. Otherwise it gets one warning.

    Returns:
        The model. Close it, or use it in a `with` block.

    Raises:
        InputError: The bundle is damaged or for another chip, or an argument is wrong.
        MissingError: RKNNLite, the toolkit or ncnn is missing, or the NPU's runtime refuses the file or computes
            wrongly.
    """
    return open_bundle(read_bundle(bundle), RunOptions(core_mask, threads, light_mode, vulkan, strict), trust_code)


def open_bundle(
    bundle: Bundle, options: RunOptions | None = None, trust_code: bool = False, engines: Engines | None = None
) -> Model:
    """`engines` run the accelerated stages in the place of this machine's own."""
    options = options or RunOptions()
    backend = check_run_options(bundle, options)
    if not trust_code:
        check_trust(bundle)
    _check_stages(bundle, backend.device)
    engines = engines or backend.open_engines(bundle, options)
    opener = partial(_open_stage, bundle, engines, options.threads)
    spread = options.core_mask == 0 and engines.cores > 1
    per_core = [partial(opener, 1 << core) for core in range(engines.cores)] if spread else []
    model = Model(
        bundle.manifest, partial(opener, options.core_mask), per_core, file=bundle.file, strict=options.strict
    )
    try:
        engines.check(model)
    except BaseException:
        model.close()
        raise
    return model


def check_run_options(bundle: Bundle, options: RunOptions) -> Backend:
    """The bundle's backend, if it takes these options."""
    target, threads = bundle.manifest.target, options.threads
    if not (backend := find_backend(target)):
        known = ", ".join(list_targets())
        raise InputError(
            f"{bundle.folder} is for the target {target!r}, and this npuport runs {known}. Upgrade npuport."
        )
    backend.check_run_options(bundle.folder, target, options)
    if not isinstance(threads, int) or not 0 <= threads <= MOST_THREADS:
        raise InputError(f"threads must be a whole number from 0 to {MOST_THREADS}, not {threads!r}.")
    return backend


def _check_stages(bundle: Bundle, device: Device) -> None:
    """Check every bucket now, so that a damaged one does not wait for the first input of its shape."""
    target = bundle.manifest.target
    for stage in bundle.manifest.list_stages():
        if stage.device not in ("cpu", device):
            raise InputError(f"Stage {stage.name} runs on {stage.device}, and the bundle is for {target}.")
        for name in filter(None, (stage.file, stage.weights)):
            bundle.file(name)
        for operator, path in bundle.libraries(stage, PLATFORM).items():
            try:
                Library(path)
            except OSError as error:
                raise MissingError(f"The operator {operator} does not load: {error}") from None


def _open_stage(bundle: Bundle, engines: Engines, threads: int, core_mask: int, stage: Stage) -> Runner:
    if stage.device != "cpu":
        return engines.open_stage(core_mask, stage)
    if libraries := bundle.libraries(stage, PLATFORM):
        return OperatorEngine(stage.model_dump(), libraries, stage.weights and bundle.file(stage.weights))
    from npuport.runtime.cpu import CpuEngine

    return CpuEngine(bundle.file(stage.file), threads=threads, optimise=bool(stage.options.get("optimise", True)))
