"""Ports detectors and a segmenter, and measures each against its original on COCO images.

    vision.py DATA OUT [--only NAME...] [--targets rk3588 ncnn] [--precisions fp16 auto] [--record]
    vision.py DATA OUT --decoding

DATA holds models/ and coco/{val2017,instances.json}. OUT takes the bundles. --record writes the results into the table
that `npuport formats` prints. --decoding builds nothing: it times our decoding, and holds it to vision_reference.py.
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import vision_reference

import npuport
from npuport import recipes, sources, toolchain
from npuport.bundle.folder import read_bundle
from npuport.parity.gate import compare
from npuport.parity.limits import limits_for
from npuport.parity.record import read_parity
from npuport.report.formats import RESULT_LIST, RESULTS, FormatResult, read_results
from npuport.sources.loading import open_model
from npuport.tasks.boxes import overlaps
from npuport.tasks.pictures import prepare, read

ZOO = {
    "yolox_nano": ("YOLOX", {"task": "detect", "head": "yolox", "bgr": True}),
    "picodet_s_320": ("PicoDet", {"task": "detect", "head": "picodet"}),
    "sinet_argmax": (
        "SINet",
        {"task": "segment", "bgr": True, "mean": (102.89, 111.25, 126.91), "std": (16047, 16019, 16922)},
    ),
}
SEEDED = {"rt_detr": "RT-DETR", "rt_detr_v2": "RT-DETRv2", "d_fine": "D-FINE", "deimv2": "DEIMv2", "rf_detr": "RF-DETR"}
DETR, DETR_SIZE, DETR_PICTURES = "detr-resnet-50", (480, 640), 24


def record(result, path=RESULTS):
    """Add a result, in the place of an earlier one for the same model, target and precision."""
    rows = {(r.task, r.family, r.model, r.target, r.precision): r for r in (*read_results(path), result)}
    path.write_bytes(RESULT_LIST.dump_json([rows[key] for key in sorted(rows)], indent=1) + b"\n")


def folder_of(pictures: list[Path], scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for picture in pictures:
        (folder / picture.name).symlink_to(picture.resolve())
    return folder


def converted(model, output: Path, reuse: bool, **options):
    if not (reuse and output.exists()):
        return npuport.convert(model, output=output, **options)
    bundle = read_bundle(output)
    return SimpleNamespace(path=output, manifest=bundle.manifest, parity=read_parity(bundle))


def as_bundle(task, run):
    """The original, behind the same preparation and decoding as its port."""
    inputs = [SimpleNamespace(name=task.picture.input, shape=None)]
    return SimpleNamespace(
        manifest=SimpleNamespace(task=task), inputs=inputs, run=run, run_until=lambda feed, _: run(feed)
    )


def onnx_original(path: Path, task):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return session, as_bundle(task, lambda feed: dict(zip(names, session.run(None, feed), strict=True)))


def score(model, pictures: list[Path], annotations: Path) -> float:
    found = {p.name: npuport.detect(model, p, vision_reference.FLOOR) for p in pictures}
    rows = {name: [(each.box, each.score, each.index) for each in own] for name, own in found.items()}
    return vision_reference.mean_average_precision(annotations, rows)


def zoo_model(name: str, data: Path, pictures: list[Path], scratch: Path, **order):
    path, count = data / "models" / f"{name}.onnx", 8 if order["precision"] == "fp16" else 32
    done = converted(path, samples=folder_of(pictures[:count], scratch), **ZOO[name][1], **order)
    _, original = onnx_original(path, done.manifest.task)
    with npuport.load(done.path) as port:
        if done.manifest.task.kind == "detect":
            after, before = (score(model, pictures, data / "coco/instances.json") for model in (port, original))
            int8 = f", {share:.0%} in INT8" if (share := done.manifest.int8_share) else ""
            return done, f"mAP {after:.2f}, the original {before:.2f}, on {len(pictures)} images{int8}"
        masks = ([npuport.segment(model, picture).mask > 0 for model in (port, original)] for picture in pictures)
        shared, union = np.sum([((a & b).sum(), (a | b).sum()) for a, b in masks], 0)
    return done, f"foreground IoU {shared / union:.4f} on {len(pictures)} images"


def detr(pictures: list[Path], scratch: Path, **order):
    import torch

    model, samples = f"hf:facebook/{DETR}", folder_of(pictures[:4], scratch)
    done = converted(model, samples=samples, imgsz=DETR_SIZE, **order)
    module = open_model(model, False, scratch)[1].module.eval().requires_grad_(False)

    def in_pytorch(feed):
        outputs = module(**{name: torch.from_numpy(array) for name, array in feed.items()})
        return {name: outputs[name].numpy() for name in ("logits", "pred_boxes")}

    original, matched, count = as_bundle(done.manifest.task, in_pytorch), 0, 0
    with npuport.load(done.path) as port:
        for picture in pictures[4 : 4 + DETR_PICTURES]:
            offered = npuport.detect(port, picture, 0.4)
            for wanted in npuport.detect(original, picture, 0.5):
                alike = (each for each in offered if each.index == wanted.index)
                ious = {each: overlaps(np.array([wanted.box]), np.array([each.box])).item() for each in alike}
                count += 1
                if ious and ious[partner := max(ious, key=ious.get)] >= 0.9:
                    offered.remove(partner)
                    matched += 1
    return done, f"{matched} of {count} detections at IoU 0.9, on {DETR_PICTURES} images"


def seeded(name: str, pictures: list[Path], scratch: Path, plain: bool, **order):
    import torch
    import vision_detr

    side = vision_detr.ARCHITECTURES[name][1]
    pixels = np.stack([np.asarray(read(picture).resize((side, side))) for picture in pictures[:4]])
    model = vision_detr.build(name, torch.tensor(pixels / 255, dtype=torch.float32).permute(0, 3, 1, 2))
    samples = folder_of(pictures[4:8], scratch)
    done = converted(model, samples=samples, task="detect", imgsz=side, std=[255], **order)
    figures = {metric.name: metric.value for metric in done.parity.task.metrics}
    if plain:
        print(f"{name}, the plain script: {plain_result(done, scratch)}")
    return done, f"recall {figures['recall']:.3f}, mean IoU {figures['mean IoU']:.3f}, at {side}×{side}"


def plain_result(done, scratch: Path) -> str:
    """plain.py on the same export and two of the same images."""
    samples, golden = Path(tempfile.mkdtemp(dir=scratch)), (done.path / "golden/main").resolve()
    for path in golden.glob("*.inputs.npz"):
        (samples / path.name).symlink_to(path)
    model = (done.path / done.manifest.graphs["main"].reference).resolve()
    command = [toolchain.ensure(None).python, Path(__file__).resolve().with_name("plain.py"), model, samples]
    finished = subprocess.run(command, cwd=samples, capture_output=True, text=True, check=False)
    if finished.returncode:
        return f"fails with status {finished.returncode}: {finished.stderr.strip().splitlines()[-1:]}"
    pairs = (
        (path.name, dict(np.load(golden / path.name.replace("inputs", "outputs"))), dict(np.load(path)))
        for path in (samples / "outputs").iterdir()
    )
    result = compare(pairs, limits_for("fp16"))
    return f"{result.verdict}; " + ", ".join(f"{each.name} cosine {each.cosine:.4f}" for each in result.outputs)


def decoding(data: Path, pictures: list[Path], scratch: Path) -> None:
    cv2.setNumThreads(1)
    annotations = data / "coco/instances.json"
    for name, reference in (("yolox_nano", vision_reference.yolox), ("picodet_s_320", vision_reference.picodet)):
        path = data / "models" / f"{name}.onnx"
        request = sources.Request(path, folder_of(pictures[:4], scratch), **ZOO[name][1])
        task = recipes.build_spec(request, "rk3588", "fp16", scratch).task
        session, original = onnx_original(path, task)
        theirs = vision_reference.mean_average_precision(annotations, {p.name: reference(session, p) for p in pictures})
        print(f"{name}: mAP {score(original, pictures, annotations):.2f}, the reference decoder {theirs:.2f}")
        frames = [np.asarray(read(picture).resize((640, 640))) for picture in pictures[:16]]
        answers = [original.run({task.picture.input: prepare(frame, task.picture)}) for frame in frames]
        print(f"{name}: {milliseconds(task, answers, frames):.2f} ms for a 640×640 frame")
        if name == "yolox_nano":
            print(f"a 640×640 YOLOv8 layout: {milliseconds(*_as_yolov8(task, answers), frames=frames):.2f} ms")


def _as_yolov8(task, answers):
    """YOLOX's own scores, repeated to 8,400 cells, for a model of that size that takes 0..1."""
    picture = task.picture.model_copy(update={"sizes": ((640, 640),), "std": (255.0,), "bgr": False})
    settings = {"head": "yolov8", "layout": "joined", "outputs": ["y"], "transposed": True, "centres": True, "iou": 0.7}
    boxes = np.random.default_rng(0).uniform(20, 600, (8400, 4))
    tables = [np.resize(rows[:, 5:] * rows[:, 4:5], (8400, 80)) for (rows,) in (each["output"] for each in answers)]
    outputs = [{"y": np.hstack([boxes, scores]).T.astype(np.float32, order="C")[None]} for scores in tables]
    return task.model_copy(update={"picture": picture, "settings": settings}), outputs


def milliseconds(task, answers, frames) -> float:
    """The median CPU time of `detect` with a model that takes none."""
    times = []
    for frame, answer in list(zip(frames, answers, strict=True)) * 10:
        model, start = as_bundle(task, lambda _, answer=answer: answer), time.thread_time()
        npuport.detect(model, frame)
        times.append(time.thread_time() - start)
    return 1000 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*ZOO, DETR, *SEEDED], default=[*ZOO, DETR, *SEEDED])
    parser.add_argument("--targets", nargs="+", default=["rk3588", "ncnn"])
    parser.add_argument("--precisions", nargs="+", default=["fp16", "auto"], help="auto is for the zoo's detectors")
    parser.add_argument("--plain", action="store_true", help="also run plain.py on each seeded model")
    parser.add_argument("--reuse", action="store_true", help="measure the bundles that OUT already has")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--decoding", action="store_true")
    args = parser.parse_args()
    pictures = sorted((args.data / "coco/val2017").glob("*.jpg"))
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if args.decoding:
            decoding(args.data, pictures, scratch)
            return
        for name, target, precision in itertools.product(args.only, args.targets, args.precisions):
            if precision == "fp16" or (name in ZOO and ZOO[name][1]["task"] == "detect"):
                result = measure(name, args, pictures, scratch, target=target, precision=precision)
                print(json.dumps(result.model_dump()), flush=True)
                if args.record:
                    record(result)


def measure(name: str, args: argparse.Namespace, pictures: list[Path], scratch: Path, **order) -> FormatResult:
    known = {
        "task": ZOO[name][1]["task"] if name in ZOO else "detect",
        "family": ZOO[name][0] if name in ZOO else SEEDED.get(name, "DETR"),
        "model": name,
        "weights": "seeded" if name in SEEDED else "trained",
        **order,
    }
    order["output"] = args.out / f"{name}.{order['target']}.{order['precision']}"
    order["reuse"] = args.reuse
    try:
        if name in ZOO:
            done, figure = zoo_model(name, args.data, pictures, scratch, **order)
        elif name in SEEDED:
            done, figure = seeded(name, pictures, scratch, args.plain and order["target"] != "ncnn", **order)
        else:
            done, figure = detr(pictures, scratch, **order)
    except npuport.PortError as error:
        return FormatResult(**known, verdict="fail", measure=str(error).splitlines()[0])
    share, engine = done.manifest.accelerated_share, done.parity.evidence.engine
    return FormatResult(**known, verdict=done.parity.verdict, engine=engine, accelerated_share=share, measure=figure)


if __name__ == "__main__":
    main()
