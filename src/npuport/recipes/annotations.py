"""Reads the true boxes or classes of the sample images."""

import csv
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel, FiniteFloat, ValidationError

from npuport.errors import InputError, describe_invalid
from npuport.sources.dataset import Dataset, find_label_file
from npuport.tasks.pictures import upright_size
from npuport.text import read_text

MAX_ANNOTATION_BYTES = 2**28


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Category(BaseModel):
    id: int
    name: str


class Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: int = 0


class _Coco(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Annotation]


@dataclass(frozen=True)
class TrueBoxes:
    by_sample: dict[str, list[Annotation]]
    categories: dict[int, int]  # the category of each of the model's classes that has one


def read_boxes(path: Path, samples: Sequence[str], labels: Sequence[str]) -> TrueBoxes:
    try:
        coco = _Coco.model_validate_json(read_text(path, MAX_ANNOTATION_BYTES))
    except ValidationError as error:
        raise InputError(f"{path} is not in COCO's format: {describe_invalid(error)}.") from None
    find_sample = _match_files(samples)
    names = {image.id: name for image in coco.images if (name := find_sample(image.file_name))}
    by_sample: dict[str, list[Annotation]] = {name: [] for name in names.values()}
    for each in coco.annotations:
        if each.image_id in names:
            by_sample[names[each.image_id]].append(each)
    if not any(by_sample.values()):
        raise InputError(f'{path} has no box for any of the samples, such as "{samples[0]}".')
    ids = {category.name.casefold(): category.id for category in coco.categories}
    by_name = {index: ids[label.casefold()] for index, label in enumerate(labels) if label.casefold() in ids}
    in_order = dict(enumerate(sorted(category.id for category in coco.categories)))
    if not labels or (len(labels) == len(in_order) and by_name.items() <= in_order.items()):
        return TrueBoxes(by_sample, in_order)  # which also holds where a name is spelt in another way
    if not by_name:
        raise InputError(f'No category in {path} has the name of a label, such as "{labels[0]}". Give --labels.')
    return TrueBoxes(by_sample, by_name)


def read_yolo_boxes(dataset: Dataset, samples: Mapping[str, Path], labels: Sequence[str]) -> TrueBoxes:
    """A sample that lies outside the data set is found by its file's name. One without a label file has no objects."""
    if labels and dataset.names and len(labels) != len(dataset.names):
        raise InputError(f"{dataset.file} has {len(dataset.names)} classes, and the model has {len(labels)}.")
    images = [image for split in reversed(list(dataset.splits)) for image in dataset.list_images(split)]
    known, by_name, by_sample = set(images), {image.name: image for image in images}, {}
    for name, file in samples.items():
        if image := file if file in known else by_name.get(file.name):
            text = read_text(path, MAX_ANNOTATION_BYTES) if (path := find_label_file(image)).is_file() else ""
            by_sample[name] = [
                _read_yolo_line(line, path, upright_size(file), dataset.has_keypoints)
                for line in text.splitlines()
                if line.strip()
            ]
    if not any(by_sample.values()):
        raise InputError(f'{dataset.file} has no label file for any of the samples, such as "{next(iter(samples))}".')
    classes = {each.category_id for own in by_sample.values() for each in own}
    return TrueBoxes(by_sample, {index: index for index in {*range(len(labels)), *classes}})


def _read_yolo_line(line: str, path: Path, size: tuple[int, int], has_keypoints: bool) -> Annotation:
    """A class, and then in shares of the image's sides: a box's centre and size with any keypoints, or an outline."""
    try:
        index, *values = map(float, line.split())
        if len(values) < 6 or has_keypoints:
            x, y, width, height = values[:4]
            x, y = x - width / 2, y - height / 2
        else:
            x, y = min(values[::2]), min(values[1::2])
            width, height = max(values[::2]) - x, max(values[1::2]) - y
        box = x * size[1], y * size[0], width * size[1], height * size[0]
        return Annotation.model_validate({"image_id": 0, "category_id": index, "bbox": box})
    except ValueError:
        raise InputError(f"{path} has a line that is not a class and its coordinates: {line[:60]!r}.") from None


def read_classes(path: Path, samples: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """From lines of a file's name and its class, as a number or a label, with a tab, a comma or a semicolon between."""
    lines, find_sample = read_text(path, MAX_ANNOTATION_BYTES).splitlines(), _match_files(samples)
    indices = {label: index for index, label in enumerate(labels)}
    classes = {}
    try:
        tables = ([row for row in csv.reader(lines, delimiter=mark) if row[1:]] for mark in "\t,;")
        rows = max(tables, key=lambda table: sum(bool(find_sample(row[0])) for row in table))
    except csv.Error as error:
        raise InputError(f"{path} is not a table of files and classes: {error}.") from None
    for file, word, *_ in rows:
        if name := find_sample(file):
            word = word.strip()
            index = indices.get(word, int(word) if word.isdecimal() and len(word) < 10 else None)
            if index is None or (labels and index >= len(labels)):
                raise InputError(f'{path} gives {name} the class "{word}", which the model does not have.')
            classes[name] = index
    if not classes:
        raise InputError(f'{path} has no line for any of the samples. Expected lines such as "{samples[0]},0".')
    return classes


def read_folder_classes(samples: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """The class of each sample whose subfolder has the name of a label, or of one of a label's synonyms."""

    def plain(name: str) -> str:
        return name.strip().casefold().replace("_", " ")

    words = [(plain(word), index) for index, label in enumerate(labels) for word in label.split(",")]
    counts = Counter(word for word, _ in words)
    indices = {word: index for word, index in words if counts[word] == 1}
    indices |= {label: index for index, label in enumerate(labels)}
    folders = {name: name.partition("/")[0] for name in samples}
    found = {name: indices.get(folder, indices.get(plain(folder))) for name, folder in folders.items()}
    return {name: index for name, index in found.items() if index is not None}


def _match_files(samples: Sequence[str]) -> Callable[[str], str | None]:
    """Finds the sample that a path means: by its folder and its name, or else by a name that only one sample has."""

    def list_ends(file: str) -> list[tuple[str, ...]]:
        parts = PureWindowsPath(file.strip()).parts  # which takes both kinds of slash
        return list(dict.fromkeys((parts[-2:], parts[-1:])))

    ends = [(end, name) for name in samples for end in list_ends(name)]
    counts = Counter(end for end, _ in ends)
    known = {end: name for end, name in ends if counts[end] == 1}
    return lambda file: next((known[end] for end in list_ends(file) if end in known), None)
