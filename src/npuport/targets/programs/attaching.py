"""Joins programs to the stages beside them."""

from collections.abc import Collection, Sequence

from npuport.bundle.manifest import Program, Stage, Wire


def attach_programs(sequence: Sequence[Stage | Program], results: Collection[str]) -> list[Stage]:
    """Each program becomes the prologue of the next stage, or else the epilogue of the last.

    One that only reshapes the model's inputs or its `results` is folded into that stage's wires instead. Then the
    bundle needs no program, and a classifier stays one bare .rknn file.
    """
    stages = [each for each in sequence if isinstance(each, Stage)]
    count = 0
    for place, program in enumerate(sequence):
        if isinstance(program, Stage):
            count += 1
        elif count < len(stages):
            later = {wire.name for each in sequence[place + 2 :] for wire in each.inputs}
            stages[count] = _with_prologue(stages[count], program, later.union(results))
        else:
            stages[-1] = _with_epilogue(stages[-1], program, results)
    return stages


def _with_prologue(stage: Stage, program: Program, needed_later: Collection[str]) -> Stage:
    pairs = _pair_reshapes(program)
    sources = {result.name: source for source, result in pairs}
    if not pairs or not sources.keys().isdisjoint(needed_later):
        return stage.model_copy(update={"prologue": program})
    return stage.model_copy(update={"inputs": tuple(_rewire(each, sources.get(each.name)) for each in stage.inputs)})


def _with_epilogue(stage: Stage, program: Program, needed_later: Collection[str]) -> Stage:
    pairs = _pair_reshapes(program)
    results = {source.name: result for source, result in pairs}
    own = {wire.name for wire in stage.outputs}.difference(needed_later)
    if not pairs or len(results) < len(pairs) or not own.issuperset(results):
        return stage.model_copy(update={"epilogue": program})
    return stage.model_copy(update={"outputs": tuple(_rewire(each, results.get(each.name)) for each in stage.outputs)})


def _pair_reshapes(program: Program) -> list[tuple[Wire, Wire]]:
    """Each output after the input that it is a reshape of. Empty if the program does anything else."""
    if program.constants or any(step.op != "Reshape" for step in program.steps):
        return []
    origins = {wire.engine_name: wire for wire in program.inputs}
    for step in program.steps:
        origins[step.output] = origins[step.inputs[0]]
    return [(origins[wire.engine_name], wire) for wire in program.outputs]


def _rewire(wire: Wire, outer: Wire | None) -> Wire:
    """The same tensor in the engine, under another name and shape outside it."""
    if outer is None:
        return wire
    return Wire(
        name=outer.name,
        dtype=outer.dtype,
        shape=outer.shape,
        engine_name=wire.engine_name or wire.name,
        engine_shape=wire.engine_shape or wire.shape,
        engine_dtype=wire.engine_dtype or wire.dtype,
    )
