"""Makes the graphs of an embedding bundle, and judges its embeddings."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.options import Request
from npuport.parity.metrics.embeddings import compare_each, compare_neighbors, list_cosines
from npuport.parity.record import Example, TaskParity
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.embed.towers import Towers
from npuport.recipes.image_samples import has_images, make_blurred_images, read_images
from npuport.recipes.images import find_worst
from npuport.recipes.parts import export_module
from npuport.recipes.recordings import spread
from npuport.recipes.texts import choose_lengths, has_texts, list_built_in_texts, read_texts
from npuport.recipes.token_table import write_table, write_tokenizer
from npuport.runtime.model import Model
from npuport.tasks import pictures
from npuport.tasks.embed import embed, embed_each
from npuport.tasks.embed.settings import IMAGE, MASK, TEXT, EmbedSettings, TextSettings
from npuport.tasks.embed.text import TextEncoder
from npuport.tasks.interface import read_task
from npuport.tasks.tokens import TABLE, TOKENIZER, read_table, read_tokenizer

LENGTHS = (32, 128, 512)


class EmbedRecipe:
    def __init__(self, request: Request, towers: Towers) -> None:
        self._request, self._towers = request, towers
        both = bool(towers.text and towers.image)
        with_images = bool(towers.image) and (not both or has_images(request))
        if both and request.samples is not None and not (with_images or has_texts(request)):
            raise InputError("The samples of this model are a folder with images and a .txt file of texts.")
        self._given_texts = read_texts(request, required=not both) if towers.text else None
        self._given_images = read_images(request) if with_images else None
        self._texts = self._given_texts or (list_built_in_texts() if towers.text else [])
        self._images = self._given_images or (make_blurred_images() if towers.image else {})

    def build_spec(self, has_open_axes: bool, precision: Precision, scratch: Path) -> ModelSpec:
        towers, count = self._towers, 4 if precision == "fp16" else 16
        graphs, notes, settings, assets = {}, list(towers.notes), None, dict[str, Path]()
        if self._request.lengths and (not towers.text or towers.text.settings.filler is not None):
            raise InputError("--lengths has no use with this model, whose input has one size.")
        if text := towers.text:
            own = text.settings
            lengths = choose_lengths(self._request, LENGTHS if own.filler is None else [own.limit], own.limit)
            settings = own.model_copy(update={"limit": lengths[-1], "lengths": () if has_open_axes else lengths})
            if settings.limit < own.limit:
                notes.append(
                    f"A text is cut at {settings.limit} tokens, not at the original's {own.limit}. See --lengths."
                )
            folder = Path(tempfile.mkdtemp(dir=scratch))
            assets[TABLE] = write_table(text.module.encoder, folder / TABLE)
            assets[TOKENIZER] = write_tokenizer(text.tokenizer, folder / TOKENIZER)
            feeds = dict(self._list_text_inputs(settings, lengths, assets, count))
            source = export_module(TEXT, text.module, feeds, not self._given_texts, scratch)
            graphs[TEXT] = GraphSpec(source, pads=False, resizes=False)
            size = len(text.embed(self._texts[0], "", settings.limit))
        if image := towers.image:
            chosen = spread(list(self._images.items()), 2 * count)
            feeds = {
                name: {image.preparation.input: pictures.prepare(each, image.preparation)} for name, each in chosen
            }
            graphs[IMAGE] = GraphSpec(export_module(IMAGE, image.module, feeds, not self._given_images, scratch))
            size = len(image.embed(chosen[0][1]))
        stored = EmbedSettings(size=size, text=settings).model_dump(mode="json")
        task = TaskSpec(kind="embed", picture=image.preparation if image else None, settings=stored)
        return ModelSpec(towers.name, graphs, task, assets, self.judge, warnings=notes, reference=towers.reference)

    def _list_text_inputs(
        self, settings: TextSettings, lengths: tuple[int, ...], assets: Mapping[str, Path], count: int
    ) -> Iterator[tuple[str, Tensors]]:
        """For each length: the samples that need it, and joined samples that fill it wholly or in part."""

        def open_encoder(limit: int) -> TextEncoder:
            return TextEncoder(settings.model_copy(update={"limit": limit}), tokenizer, read_table(assets[TABLE]))

        tokenizer, prompt = read_tokenizer(assets[TOKENIZER]), settings.default_prompt
        for shorter, length in itertools.pairwise((0, *lengths)):
            encoder = open_encoder(length)
            prepared = (encoder.prepare(each, prompt, length) for each in self._texts)
            feeds = spread([feed for feed, cut in prepared if not cut and feed[MASK].sum() > shorter], count - 1)
            for number in range(count + (length == lengths[0]) * count // 2 - len(feeds)):
                used = length if settings.filler is not None else length - number * (length - shorter) // (2 * count)
                joined = " ".join(itertools.islice(itertools.cycle(self._texts), number, number + length))
                feeds.append(
                    open_encoder(used).prepare(joined[: 50 * length], prompt, length if settings.lengths else used)[0]
                )
            if not (settings.lengths or shorter):
                feeds.append(open_encoder(length).prepare("", prompt)[0])
            yield from ((f"text {number + 1} of up to {length} tokens", feed) for number, feed in enumerate(feeds))

    def judge(self, model: Model) -> TaskParity:
        settings, in_int8 = read_task(model, "embed", EmbedSettings), bool(model.manifest.int8_share)
        text, image = self._towers.text, self._towers.image
        if (bool(text), bool(image)) != (TEXT in model.manifest.graphs, IMAGE in model.manifest.graphs):
            raise InputError(f"{self._towers.name} is another model than the one in the bundle.")
        sets: dict[str, tuple[Array, Array]] = {}
        names = list(self._images)
        if image:
            sets[IMAGE] = np.array(list(map(image.embed, self._images.values()))), embed(model, self._images.values())
        if text and (own := settings.text):
            # The last texts are past the limit, and have each prompt.
            longest = " ".join(itertools.islice(itertools.cycle(self._texts), own.limit))[: 50 * own.limit]
            trials = [(each, own.default_prompt) for each in (*self._texts, longest)]
            trials += [(self._texts[0], prompt) for prompt in own.prompts.values() if prompt != own.default_prompt]
            expected = np.array([text.embed(each, prompt, own.limit) for each, prompt in trials])
            sets[TEXT] = (
                expected,
                np.array([next(embed_each(model, [each], prompt)).embedding for each, prompt in trials]),
            )
            names += [(prompt + each)[:100] for each, prompt in trials]
        if any(expected.shape != actual.shape for expected, actual in sets.values()):
            raise InputError(f"{self._towers.name} is another model than the one in the bundle.")
        metrics = [metric for kind, pair in sets.items() for metric in compare_each(kind, *pair, in_int8)]
        metrics += [
            compare_neighbors(f"share of {one}s whose nearest {other} agrees", sets[one], sets[other], in_int8)
            for one, other in itertools.product(sets, repeat=2)
            if len(sets[other][0]) > 2
        ]
        cosines = np.concatenate([list_cosines(*pair) for pair in sets.values()])
        worst = (
            Example(sample=names[at], caption=f"cosine {cosines[at]:.6f}", kind="text", original="", ported="")
            for at in find_worst(list(-cosines))
        )
        return TaskParity(samples=len(names), metrics=tuple(metrics), worst=tuple(worst))
