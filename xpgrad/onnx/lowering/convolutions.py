"""Rules for convolution and its two derivatives."""

from __future__ import annotations

from collections.abc import Sequence

from xpgrad.core.graph import Node
from xpgrad.core.primitives.sliding import Axes
from xpgrad.onnx.lowering.writer import Writer, rule


def _merged(w: Writer, x: str, shape: Sequence[int], axis: int) -> str:
    return w.reshaped(x, shape, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])


def _convolve(w: Writer, x: str, kernel: str, leading: Sequence[int], groups: int, axes: Axes) -> str:
    """Gives `leading` and then the windows."""
    reaches = [(a.windows - 1) * a.stride + (a.taps - 1) * a.dilation + 1 for a in axes]
    # The same padding on both sides, where that gives as many windows.
    after = [
        a.padding if 0 <= 2 * a.padding + a.size - reach < a.stride else max(reach - a.padding - a.size, 0)
        for a, reach in zip(axes, reaches)
    ]
    y = w.s.add(
        "Conv",
        x,
        kernel,
        group=groups,
        kernel_shape=[a.taps for a in axes],
        strides=[a.stride for a in axes],
        dilations=[a.dilation for a in axes],
        pads=[*(a.padding for a in axes), *after],
    )
    made = [
        a.windows + (a.padding + a.size + end - reach) // a.stride
        for a, end, reach in zip(axes, after, reaches)
    ]
    return w.sliced(y, [*leading, *made], (*map(range, leading), *(range(a.windows) for a in axes)))


@rule("conv")
def _conv(w: Writer, node: Node, image: str, kernel: str, axes: Axes) -> str:
    n, groups, features, *windows = shape = node.outputs[0].shape
    image, kernel = _merged(w, image, node.inputs[0].shape, 1), _merged(w, kernel, node.inputs[1].shape, 0)
    y = _convolve(w, image, kernel, [n, groups * features], groups, axes)
    return w.reshaped(y, [n, groups * features, *windows], shape)


@rule("conv_kernel")
def _conv_kernel(w: Writer, node: Node, image: str, features: str, axes: Axes) -> str:
    """The examples are summed as channels are, and the features are the taps."""
    (groups, count, channels, *taps), rest = node.outputs[0].shape, range(3, 3 + len(axes))
    n, sizes, windows = node.inputs[0].shape[0], node.inputs[0].shape[3:], node.inputs[1].shape[3:]
    image = w.s.reshape(w.s.add("Transpose", image, perm=[2, 1, 0, *rest]), [channels, groups * n, *sizes])
    kernel = w.s.reshape(w.s.add("Transpose", features, perm=[1, 2, 0, *rest]), [groups * count, n, *windows])
    swapped = tuple(
        a._replace(taps=a.windows, windows=a.taps, stride=a.dilation, dilation=a.stride) for a in axes
    )
    y = w.s.reshape(
        _convolve(w, image, kernel, [channels, groups * count], groups, swapped),
        [channels, groups, count, *taps],
    )
    return w.s.add("Transpose", y, perm=[1, 2, 0, *rest])


@rule("conv_transpose")
def _conv_transpose(w: Writer, node: Node, features: str, kernel: str, axes: Axes) -> str:
    n, groups, channels, *sizes = shape = node.outputs[0].shape
    reaches = [(a.windows - 1) * a.stride + (a.taps - 1) * a.dilation + 1 for a in axes]
    spare = [reach - a.padding - a.size for a, reach in zip(axes, reaches)]
    y = w.s.add(
        "ConvTranspose",
        _merged(w, features, node.inputs[0].shape, 1),
        _merged(w, kernel, node.inputs[1].shape, 0),
        group=groups,
        strides=[a.stride for a in axes],
        dilations=[a.dilation for a in axes],
        pads=[*(a.padding for a in axes), *(max(own, 0) for own in spare)],
    )
    y = w.padded(y, [0] * (2 + len(axes)), [0, 0, *(max(-own, 0) for own in spare)])
    return w.reshaped(y, [n, groups * channels, *sizes], shape)
