"""Chooses which layers of a working plan run in INT8.

1. Norms are folded into their convolutions. Faint channels are amplified by the layer that makes them and divided again
by those that read them, wherever only Relu, pools, shuffles and the like lie between.
2. Weights get a scale for each output channel, and are rounded so that their errors cancel on the samples. A
convolution's bias takes up the rest.
3. Ranges are measured on the samples and their variants. Calibration keeps a fixed number of values of each tensor, so
its memory does not grow with the samples. Three methods are tried: the samples' extremes, their mean, and the clipping
with the least squared error. No levels are spent where an activation is flat. A detector's last layers are never
clipped, since each detection is a rare peak.
4. Each source of rounding error is turned on alone in ONNX Runtime, and ranked by the error at the outputs. For a pose
model, the loss of OKS counts too. The layers that remove the most error for their work go back to floats.
5. The result is built and judged on the target's engine. If it is worse than predicted, more layers go back. If the
compiler crashes or is far off, the fault is found by bisection.
6. If the task's own gate fails, the error budget is halved and the search runs again.
"""
