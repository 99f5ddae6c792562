"""Cuts an encoder-decoder into its encoder and a cached decoder, and judges the text that they write."""

import filecmp
import itertools
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from npuport.arrays import Tensors
from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.options import Request
from npuport.parity.record import Example, Metric, TaskParity
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.decoders.modules import EncoderModule
from npuport.recipes.decoders.spec import ACCELERATOR, DecoderRecipe, LogitTrial, choose_place, has_int8
from npuport.recipes.generate.original import Original
from npuport.recipes.image_samples import read_images, render_text
from npuport.recipes.images import EXAMPLES
from npuport.recipes.parts import Direct, TorchRunner, export_module
from npuport.recipes.recordings import spread
from npuport.recipes.texts import choose_lengths, list_built_in_texts, read_texts
from npuport.recipes.token_table import write_table, write_tokenizer
from npuport.runtime.model import Model
from npuport.targets.protocol import Support
from npuport.tasks.generation import Generator, open_generator
from npuport.tasks.generation.decoder import CachedDecoder
from npuport.tasks.generation.settings import DECODER, DECODER_TABLE, ENCODER, GenerateSettings
from npuport.tasks.pictures import Picture
from npuport.tasks.tokens import TABLE, TOKENIZER

LENGTHS = (64, 512)
# On the simulator each token takes long.
MOST_SAMPLES, JUDGED_TOKENS, FREE_RUNS = 16, 48, 3
# The share of the texts that may differ, in floats and with INT8. After a near tie swaps, all the rest differs.
MOST_DIFFERING = (0.1, 0.35)

log = logging.getLogger(__name__)


class Judge:
    """The samples, and what the original makes of them."""

    def __init__(self, request: Request, original: Original, most_tokens: int, input_limit: int | None) -> None:
        self.synthetic, self._original, self._most = request.samples is None, original, min(most_tokens, JUDGED_TOKENS)
        self.samples = dict(spread(list(_read_samples(request, original, input_limit).items()), MOST_SAMPLES))
        log.info("Generating from %d samples with the original", len(self.samples))
        self.states = list(map(original.encode, self.samples.values()))
        self.results = [original.generate(states, self._most) for states in self.states]

    def judge(self, model: Model) -> TaskParity:
        generator, trial, examples = open_generator(model), LogitTrial(self._original.model), []
        rules = generator.settings.search
        for given, states in spread(list(zip(self.samples.values(), self.states, strict=True)), FREE_RUNS):
            decoder = CachedDecoder(model, generator.step, generator.encode(model, generator.prepare(given)))
            trial.run(decoder, states, [rules.decoder_start_token_id], rules.eos_token_id, self._most)
        for (name, given), (_, expected) in zip(self.samples.items(), self.results, strict=True):
            text = generator.generate(model, given, self._most).text
            caption = "the same" if text == expected else "differs"
            examples.append(Example(sample=name[:100], caption=caption, kind="text", original=expected, ported=text))
        in_int8 = has_int8(model)
        count, differing = len(examples), sum(each.original != each.ported for each in examples)
        most = max(int(MOST_DIFFERING[in_int8] * count), count >= 4)
        texts = Metric(name=f"texts of {count} that differ", value=differing, limit=most, passed=differing <= most)
        worst = sorted(examples, key=lambda each: each.original == each.ported)[:EXAMPLES]
        unproven = None if any(text for _, text in self.results) else "The original writes no text for any sample."
        return TaskParity(
            samples=count, metrics=(texts, trial.make_metric(in_int8)), worst=tuple(worst), unproven=unproven
        )


def _read_samples(request: Request, original: Original, limit: int | None) -> Mapping[str, Picture]:
    if not limit:
        return read_images(request) or {f"rendered text {number + 1}": render_text(number, 1) for number in range(8)}
    texts = read_texts(request) or list_built_in_texts()
    if longer := [text for text in texts if len(original.tokenizer(text, verbose=False).input_ids) > limit]:
        raise InputError(f"The sample {longer[0][:40]!r} has over {limit} tokens. Shorten it, or raise --lengths.")
    return {text: text for text in texts}


class GenerateRecipe:
    def __init__(self, request: Request, original: Original, target: Support, precision: Precision, scratch: Path):
        self._original, self._precision, self._place = original, precision, choose_place(request, ACCELERATOR)
        model, folder = original.model, Path(tempfile.mkdtemp(dir=scratch, prefix="generate-"))
        if original.picture and request.lengths:
            raise InputError("--lengths has no use with this model, whose input is an image.")
        positions = original.count_positions(model.get_encoder()) or 4096
        lengths = () if original.picture else choose_lengths(request, LENGTHS, positions)
        search, ignored = original.read_search(request)
        self._warnings = [f"These settings of the generation config are not followed: {', '.join(ignored)}."] * bool(
            ignored
        )
        self._judge = judge = Judge(request, original, search.max_new_tokens, max(lengths, default=None))
        self._decoder = DecoderRecipe(
            original.name, model, judge.states[0], search.max_new_tokens, self._place, target, scratch
        )
        self._in_int8 = self._decoder.can_use_int8 and precision != "fp16" and not request.exact
        self._assets = {**self._decoder.assets, TOKENIZER: write_tokenizer(original.tokenizer, folder / TOKENIZER)}
        step = self._decoder.settings
        if lengths:
            self._assets[TABLE] = write_table(model.get_encoder(), folder / TABLE)
            if filecmp.cmp(self._assets[TABLE], self._assets[DECODER_TABLE], shallow=False):
                del self._assets[DECODER_TABLE]
                step = step.model_copy(update={"table": TABLE})
        self._settings = GenerateSettings(
            step=step,
            search=search,
            input_limit=max(lengths, default=None),
            input_lengths=() if target.has_open_axes else lengths,
            tidies_spaces=original.tidies_spaces,
        )
        generator = Generator(self._settings, original.picture, self._assets.__getitem__)
        module, inputs = (
            EncoderModule(model, self._settings.input_limit).eval(),
            list(self._list_inputs(generator, lengths)),
        )
        feeds = {f"input {number + 1}": feed for number, (feed, _) in enumerate(inputs)}
        self._encoder = GraphSpec(
            export_module(ENCODER, module, feeds, judge.synthetic, scratch), pads=False, resizes=False
        )
        self._runs = [
            (generator.encode(Direct({ENCODER: TorchRunner(module)}), feed), tokens) for feed, tokens in inputs
        ]

    def _list_inputs(self, generator: Generator, lengths: tuple[int, ...]) -> Iterator[tuple[Tensors, list[int]]]:
        """The encoder's inputs, each with tokens for the decoder. Samples are joined to fill each length."""
        count, judge = 4 if self._precision == "fp16" else 12, self._judge
        pairs = [(given, tokens) for given, (tokens, _) in zip(judge.samples.values(), judge.results, strict=True)]
        yield from ((generator.prepare(given), tokens) for given, tokens in spread(pairs, count))
        encoded = [generator.tokenizer.encode(given).ids for given, _ in pairs] if lengths else []
        for (shorter, length), number in itertools.product(itertools.pairwise((0, *lengths)), range(count - 1)):
            joined = itertools.chain.from_iterable(
                ids[:-1] or ids for ids in itertools.cycle(encoded[number:] + encoded[:number])
            )
            ids = [*itertools.islice(joined, length - 1 - number * (length - shorter) // count), encoded[0][-1]]
            yield generator.prepare_tokens(ids), pairs[number % len(pairs)][1]

    def build_spec(self) -> ModelSpec:
        original, in_int8 = self._original, self._in_int8
        decoder = self._decoder.make_graph(self._runs, in_int8, self._precision, self._judge.synthetic)
        step = self._settings.step.model_copy(update={"int8_weights": in_int8})
        settings = self._settings.model_copy(update={"step": step}).model_dump(mode="json")
        task = TaskSpec(kind="generate", picture=original.picture, settings=settings)
        graphs, fallback = {ENCODER: self._encoder, DECODER: decoder}, self._in_floats if in_int8 else None
        return ModelSpec(
            original.name, graphs, task, self._assets, self._judge.judge, fallback, self._warnings, decoder=self._place
        )

    def _in_floats(self) -> ModelSpec:
        self._in_int8 = False
        return self.build_spec()
