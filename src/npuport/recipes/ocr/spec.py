"""Makes the graphs of an OCR bundle, and their samples from the user's pages."""

import itertools
import json
import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from npuport.arrays import Array, Runner, Tensors
from npuport.bundle.manifest import Precision
from npuport.bundle.paths import reference_name
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.options import Request
from npuport.parity.record import TaskParity
from npuport.porting.driver.buckets import MAX_BUCKETS
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.ocr.dictionary import read_characters
from npuport.recipes.ocr.judge import MOST_CHARACTERS, compare_pages, find_changed_share, list_pages
from npuport.recipes.ocr.masking import mask_detector, mask_recognizer
from npuport.recipes.ocr.original import REFERENCE, Original
from npuport.recipes.parts import source_of, stored
from npuport.reference.onnx import copy_original
from npuport.runtime.model import Model
from npuport.sources.models import onnx_file
from npuport.targets.protocol import Support
from npuport.tasks.ocr import TextLine, find_lines, read_cut_lines
from npuport.tasks.ocr.lines import NARROWEST, WIDEST, feed_line, prepare_for_classifier, scale_line
from npuport.tasks.ocr.regions import cut_tiles, prepare_page, scale_for_detector
from npuport.tasks.ocr.settings import CHARACTERS, CLASSIFIER, DETECTOR, RECOGNIZER, Network, OcrSettings
from npuport.tasks.ocr.tiles import GRID
from npuport.tasks.pictures import pixels_of

# At the size that the detector sees, these hold a video frame, a small page, and a scan or a 4:3 photo, each either
# way round. Other images take tiles, whose global averages are not the page's.
DETECTOR_SIZES = ((736, 1312), (1312, 736), (1312, 1312), (1504, 1984), (1984, 1504))
# The widest holds a line across a printed page. Each step between them saves padding, and costs a copy of the weights.
LINE_WIDTHS = (320, 640, 960, 1280, 1920)
# In per cent of the characters. The rest of what the gate allows is for rounding.
MOST_CHANGED_BY_PADDING = MOST_CHARACTERS[0] / 2
MOST_LINES_A_PAGE, TYPICAL_LINES = 16, 10
_IN_FLOATS = (
    "With auto, OCR stays in floats: INT8 networks that pass their gates have changed 4% to 6% of the characters. "
    "Pass --precision int8 to try it."
)
_IN_INT8 = (
    "An INT8 detector moves boxes by a pixel, which changes uncertain readings. The gate compares only certain ones. "
    "Compare this bundle with one in fp16 on many pages."
)

log = logging.getLogger(__name__)


class OcrRecipe:
    def __init__(self, request: Request, original: Original, target: Support, precision: Precision, scratch: Path):
        self._request, self._original, self._has_open_axes = request, original, target.has_open_axes
        self._folder = Path(tempfile.mkdtemp(dir=scratch, prefix="ocr-"))
        self._stays_in_floats = precision == "auto" and target.has_fp16 and bool(original.settings.detector)
        quantizes_detector = precision != "fp16" and bool(original.settings.detector)
        self._warnings = [_IN_FLOATS if self._stays_in_floats else _IN_INT8] * quantizes_detector
        self._count = 4 if precision == "fp16" or self._stays_in_floats else 16
        recognizer, settings = original.networks[RECOGNIZER], original.settings
        self._characters = read_characters(recognizer.path, request.tokens, recognizer.classes)
        self._detector, self._recognizer = self._choose_detector(), self._choose_recognizer()
        self._pages = list_pages(request, whole=bool(settings.detector))
        log.info("Reading %d images with the original", len(self._pages))
        self._expected: list[list[TextLine]] = []
        self._pads_lines = self._recognizer.classes_first and self._recognizer.sizes != settings.recognizer.sizes
        fixed = settings.model_copy(
            update={"recognizer": settings.recognizer.model_copy(update={"sizes": self._recognizer.sizes})}
        )
        padded: list[list[TextLine]] = []
        by_page: list[list[Array]] = []
        for page in self._pages.values():
            places, lines = find_lines(original.graphs, settings, pixels_of(page))
            self._expected.append(read_cut_lines(original.graphs, settings, self._characters, places, lines))
            if self._pads_lines and not request.exact:
                padded.append(read_cut_lines(original.graphs, fixed, self._characters, places, lines))
            by_page.append(lines[:: math.ceil(len(lines) / MOST_LINES_A_PAGE) or 1])
        self._changed_by_padding = find_changed_share(self._expected, padded) if padded else 0
        self._lines = [line for row in itertools.zip_longest(*by_page) for line in row if line is not None]
        if not self._lines:
            raise InputError("The detector finds no text in the samples. Give images like those that it is to read.")

    def _choose_detector(self) -> Network | None:
        own, sides = self._original.settings.detector, self._request.image_sides
        if not own or (own.sizes and not sides) or (self._has_open_axes and not sides):
            return own
        size = (sides[0], sides[-1]) if sides else None
        if size and (size[0] % GRID or size[1] % GRID or min(size) < 4 * GRID or own.sizes not in ((), (size,))):
            taken = f"only {own.sizes[0]}" if own.sizes else f"multiples of {GRID} from {4 * GRID} up"
            raise InputError(f"--imgsz is {size}, and the detector takes {taken}.")
        return own.model_copy(update={"sizes": (size,) if size else DETECTOR_SIZES})

    def _choose_recognizer(self) -> Network:
        own, asked = self._original.settings.recognizer, self._request.lengths
        ((height, width),) = own.sizes
        if asked and (width or len(asked) > MAX_BUCKETS or any(n % GRID or not 128 <= n <= WIDEST for n in asked)):
            taken = f"only {width}" if width else f"up to {MAX_BUCKETS} multiples of {GRID} from 128 to {WIDEST}"
            raise InputError(f"--lengths gives the widths of lines in pixels, and the recognizer takes {taken}.")
        fixed = tuple((height, int(each)) for each in sorted(set(asked or LINE_WIDTHS)))
        sizes = own.sizes if width or (self._has_open_axes and not asked) else fixed
        return own.model_copy(update={"sizes": sizes, "classes_first": not self._has_open_axes})

    def build_spec(self) -> ModelSpec:
        networks, graphs = self._original.networks, {}
        classifier = self._original.settings.classifier
        if self._detector:
            path, reference = self._mask_detector()
            graphs[DETECTOR] = self._make_graph(DETECTOR, path, self._list_tiles(), 1, reference)
        calls = TYPICAL_LINES if self._detector else 1
        if classifier:
            turned = (line[::-1, ::-1].copy() if number % 3 else line for number, line in self._cycle_lines(4))
            feeds = ({classifier.input: prepare_for_classifier(line, classifier)} for line in turned)
            graphs[CLASSIFIER] = self._make_graph(CLASSIFIER, self._end_before_softmax(CLASSIFIER), feeds, calls)
        path, reference = self._mask_recognizer()
        graphs[RECOGNIZER] = self._make_graph(RECOGNIZER, path, self._list_pieces(), calls, reference)
        assets = {name: self._folder / name.replace("/", "-") for name in (CHARACTERS, *map(reference_name, networks))}
        assets[CHARACTERS].write_text(json.dumps(self._characters, ensure_ascii=False), encoding="utf-8")
        for role, network in networks.items():
            copy_original(network.path, None, assets[reference_name(role)])
        settings = OcrSettings(detector=self._detector, classifier=classifier, recognizer=self._recognizer)
        task = TaskSpec(kind="ocr", settings=settings.model_dump(mode="json"))
        name = " + ".join(network.path.name for network in networks.values())
        return ModelSpec(
            name,
            graphs,
            task,
            assets,
            self._judge,
            warnings=self._warnings,
            reference=REFERENCE,
            framework="onnxruntime",
        )

    def _judge(self, model: Model) -> TaskParity:
        made = []
        if (detector := self._detector) and detector != self._original.settings.detector:
            sizes = ", ".join(f"{width}×{height}" for height, width in detector.sizes)
            padded = "" if detector.mask else ", and a smaller one is padded with its mirror image"
            made.append(f"a page that fits none of the sizes {sizes} is detected in tiles{padded}")
        if self._recognizer.sizes != self._original.settings.recognizer.sizes:
            widths = ", ".join(str(width) for _, width in self._recognizer.sizes)
            padded = "" if self._recognizer.mask else ", and a shorter one is padded to the next of them"
            made.append(f"a line that fits none of the widths {widths} is read in pieces{padded}")
        return compare_pages(self._pages, self._expected, model).model_copy(update={"approximations": tuple(made)})

    def _make_graph(
        self, role: str, path: Path, feeds: Iterator[Tensors], calls: int, reference: Runner | None = None
    ) -> GraphSpec:
        samples = stored(((f"{role} input {n + 1}", feed) for n, feed in enumerate(feeds)), self._folder)
        source = source_of(role, path, samples, self._request.samples is None, reference)
        precision: Precision | None = "fp16" if self._stays_in_floats else None
        # A box that moves by one pixel can make the classifier turn its line upside down.
        exact = role == DETECTOR
        return GraphSpec(source, calls=calls, pads=False, resizes=False, precision=precision, exact_weights=exact)

    def _mask_detector(self) -> tuple[Path, Runner | None]:
        original = self._original.networks[DETECTOR]
        if not self._detector or not self._detector.sizes or original.height or original.width:
            return original.path, None
        pixels = scale_for_detector(prepare_page(pixels_of(next(iter(self._pages.values())))))
        if masked := mask_detector(original, self._detector, pixels, self._folder / "masked-detector.onnx"):
            self._detector = masked.network
            return masked.path, masked.reference
        log.info("The detector's padding cannot be masked, so it is filled with a mirror image of the page")
        return original.path, None

    def _mask_recognizer(self) -> tuple[Path, Runner | None]:
        """A mask takes time on the device, so only a recognizer whose readings depend on the padding gets one."""
        path = self._end_before_softmax(RECOGNIZER)
        if not self._pads_lines or not (self._request.exact or self._changed_by_padding > MOST_CHANGED_BY_PADDING):
            return path, None
        if masked := mask_recognizer(path, self._recognizer, self._folder / "masked-recognizer.onnx"):
            log.info("The recognizer gets a mask of its padding")
            self._recognizer = masked.network
            return masked.path, masked.reference
        log.info("The recognizer's padding cannot be masked")
        return path, None

    def _end_before_softmax(self, role: str) -> Path:
        """The task needs few of the probabilities, and a softmax over a whole dictionary is slow on any target."""
        original = self._original.networks[role]
        model = onnx_file.read_with_weights(original.path)
        makers = {name: node for node in model.graph.node for name in node.output}
        last = makers.get(original.output)
        while last and last.op_type == "Identity":
            last = makers.get(last.input[0])
        if original.has_softmax and not (last and last.op_type == "Softmax"):
            raise InputError(f"{original.path.name} returns probabilities, but its last node is not a Softmax.")
        if last and original.has_softmax:
            last.CopyFrom(onnx.helper.make_node("Identity", last.input, last.output, last.name))
        if role == RECOGNIZER and self._recognizer.classes_first:
            makers[original.output].output[0] = frames_first = f"{original.output}/frames_first"
            model.graph.node.append(
                onnx.helper.make_node("Transpose", [frames_first], [original.output], perm=[0, 2, 1])
            )
            model.graph.output[0].type.tensor_type.ClearField("shape")
            del model.graph.value_info[:]
        onnx.save(model, path := self._folder / f"{role}.onnx")
        return path

    def _list_tiles(self) -> Iterator[Tensors]:
        """Those of the pages with most text. A dynamic detector gets parts of pages, whose sides all differ."""
        assert self._detector
        order = sorted(zip(self._expected, self._pages.values(), strict=True), key=lambda each: -len(each[0]))
        pages = [page for lines, page in order if lines] or list(self._pages.values())
        pages = pages[:: max(len(pages) // self._count, 1)]
        for size, number in itertools.product(self._detector.sizes or [None], range(self._count)):
            pixels = scale_for_detector(prepare_page(pixels_of(pages[number % len(pages)])))
            pixels = pixels[:, ::-1] if number // len(pages) % 2 else pixels
            if size:
                if number % 2:  # So that the samples of a large size are not mostly padding.
                    pixels = np.tile(pixels, (size[0] // len(pixels) + 1, size[1] // pixels.shape[1] + 1, 1))
                yield next(cut_tiles(pixels, self._detector.model_copy(update={"sizes": (size,)})))[0]
            else:
                height, width = (min(side, 40 * GRID) - number % 4 * GRID for side in pixels.shape[:2])
                yield next(cut_tiles(pixels[: max(height, GRID), : max(width, GRID)], self._detector))[0]

    def _cycle_lines(self, times: int) -> Iterator[tuple[int, Array]]:
        return zip(range(times * self._count), itertools.cycle(self._lines))

    def _list_pieces(self) -> Iterator[Tensors]:
        """For each width, the lines that fill it best. Short ones are joined where there are no others."""
        network = self._recognizer
        scaled = [scale_line(line, network, WIDEST) for line in self._lines[:256]]
        widths: Sequence[int] = [width for _, width in network.sizes if width] or LINE_WIDTHS
        for narrower, width in zip([0, *widths], widths, strict=False):
            own = [each for each in scaled if narrower < each.shape[3] <= width]
            for number in range(2 * self._count):
                values = own[number] if number < len(own) else _join(scaled, number, width - number * width // 100)
                is_open = not network.sizes[0][1]
                yield feed_line(values, network, max(values.shape[3], NARROWEST) if is_open else width)


def _join(lines: Sequence[Array], first: int, width: int) -> Array:
    parts = [lines[first % len(lines)]]
    while sum(part.shape[3] for part in parts) < width:
        parts.append(lines[(first + len(parts)) % len(lines)])
    return np.concatenate(parts, 3)[..., :width]
