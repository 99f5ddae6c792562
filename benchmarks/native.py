"""How closely the C++ examples match the Python tasks on real images or audio.

python benchmarks/native.py PROGRAMS BUNDLE FILE...

PROGRAMS is the folder in which examples/cpp was built.
"""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import npuport
from npuport.tasks import pictures, sound
from npuport.tasks.boxes import overlaps
from npuport.tasks.detect import detect
from npuport.tasks.speech import Transcript, listen, transcribe


def detections(model, files, run):
    ours = theirs = 0
    differences = []
    for file in files:
        picture, stream = pictures.read(file), io.BytesIO()
        picture.save(stream, "PPM")
        found, expected = json.loads(run(stream.getvalue()))["detections"], detect(model, picture)
        ours, theirs = ours + len(found), theirs + len(expected)
        for wanted in expected:
            alike = [each for each in found if each["class"] == wanted.index]
            shares = overlaps(np.array([wanted.box]), np.reshape([each["box"] for each in alike], (-1, 4)))[0]
            if alike and shares.max() >= 0.9:
                differences.append(abs(alike[shares.argmax()]["score"] - wanted.score))
    return (
        f"{len(differences)} of Python's {theirs} boxes are among the {ours} from C++ (same class, IoU 0.9); "
        f"scores differ by {np.mean(differences):.4f} on average and at most {max(differences):.4f}"
    )


def transcripts(model, files, run):
    same = 0
    for file in files:
        samples = (sound.read(file, 16000).clip(-1, 1) * 32767).round().astype("<i2")
        found = run(samples.tobytes()).splitlines()[-1].removeprefix("final:").strip()
        if model.manifest.task.kind == "ctc":
            expected = Transcript.of(each for each in listen(model, samples) if each.final).text
        else:
            expected = transcribe(model, samples).text
        same += found == expected
        if found != expected:
            print(f"{file}\n  Python: {expected}\n  C++:    {found}")
    return f"{same} of {len(files)} transcripts are the same"


def main(programs, bundle, *files):
    with npuport.load(bundle) as model:
        kind = model.manifest.task.kind

        def run(data):
            command = [Path(programs, kind), bundle]
            return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout.decode()

        print((detections if kind == "detect" else transcripts)(model, files, run))


if __name__ == "__main__":
    main(*sys.argv[1:])
