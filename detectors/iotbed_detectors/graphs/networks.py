"""Train Keras networks on one thread, and write the built-in ones as graphs."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from iotbed_detectors.graphs.build import Graph
from iotbed_detectors.records import Array

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it is no quicker on networks this small, and announces itself
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
import keras
import tensorflow as tf

__all__ = ["batches", "keras", "start", "to_graph", "train", "weights_of"]

_WEIGHT = "weight"
_LARGEST_POWER = 80.0  # of e, which leaves room in float32 to add them up

tf.get_logger().setLevel("ERROR")  # it warns of each new shape of batch
# More threads would add up in another order, and so fit another model than a device does.
with suppress(RuntimeError):  # the user's program has started TensorFlow already
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def start(seed: int) -> None:
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)


def batches(count: int, size: int, random: np.random.Generator) -> list[Array]:
    return np.array_split(random.permutation(count), -(-count // size))


def train(
    network: Any,
    loss: Callable[[Any, Any], Any],
    epoch: Callable[[], Iterable[tuple[Array, Array]]],
    judge: Callable[[], float],
    *,
    epochs: int,
    rate: float = 1e-3,
    patience: int = 10,
) -> bool:
    """Adam, keeping the checkpoint that `judge` rates lowest. Says whether any was rated below infinity.

    The rate halves after every third epoch without a better one.
    """
    optimiser = keras.optimizers.Adam(rate, global_clipnorm=5)
    optimiser.build(network.trainable_variables)

    def step(inputs: Any, targets: Any) -> None:
        with tf.GradientTape() as tape:
            cost = tf.reduce_mean(loss(targets, network(inputs, training=True))) + sum(network.losses)
        optimiser.apply(tape.gradient(cost, network.trainable_variables))

    compiled = tf.function(step, reduce_retracing=True, autograph=False)
    best, checkpoint, stale = np.inf, network.get_weights(), 0
    for _ in range(epochs):
        for inputs, targets in epoch():
            compiled(inputs, targets)
        stale += 1
        if (rating := judge()) < best:
            best, checkpoint, stale = rating, network.get_weights(), 0
        elif stale == patience:
            break
        elif stale % 3 == 0:
            optimiser.learning_rate.assign(optimiser.learning_rate / 2)
    network.set_weights(checkpoint)
    return bool(best < np.inf)


def to_graph(network: Any, *, centring: tuple[Array, Array] | None = None) -> bytes:
    """For a sequence of the layers that built-in detectors use. One that takes words gives their tags' shares.

    Given the mean and scale of its inputs, a dense network takes bytes, and its first layer centres them at no cost.
    """
    takes_words = isinstance(network.layers[0], keras.layers.Embedding)
    types = onnx.TensorProto
    graph = Graph(network.input_shape[1], types.INT32 if takes_words else types.UINT8 if centring else types.FLOAT)
    constants = (graph.constant(array, f"{_WEIGHT}{number}") for number, array in enumerate(network.get_weights()))
    value, lengths = graph.input, ""
    for layer in network.layers:
        weights = [next(constants) for _ in layer.weights]
        match type(layer).__name__:
            case "Embedding":
                words = graph.add("Min", value, np.array(1, np.int32))
                lengths = graph.add("ReduceSum", words, np.array([1]), keepdims=0)
                value = graph.add("Gather", weights[0], graph.add("Transpose", value))  # from here on, time comes first
            case "Dense":
                if centring and value == graph.input:
                    kernel = graph.add("Mul", weights[0], centring[1][:, None])
                    weights = [kernel, graph.add("Sub", weights[1], graph.add("MatMul", centring[0], kernel))]
                    value = graph.add("Cast", value, to=types.FLOAT)
                value = graph.add("Gemm", value, *weights)
            case "ReLU":
                value = graph.add("Relu", value)
            case "Reshape":
                value = graph.add("Reshape", value, np.array([-1, *layer.target_shape]))
            case "ZeroPadding1D":
                value = graph.add("Pad", value, np.array([0, layer.padding[0], 0, 0, layer.padding[1], 0]))
            case "Flatten":
                value = graph.add("Flatten", graph.add("Transpose", value, perm=[0, 2, 3, 1]))
            case "Conv2D":
                if layer.input.shape[-1] == 1:  # from here to `Flatten`, channels come first
                    value = graph.add("Transpose", value, perm=[0, 3, 1, 2])
                kernel = graph.add("Transpose", weights[0], perm=[3, 2, 0, 1])
                value = graph.add("Conv", value, kernel, weights[1], auto_pad="SAME_UPPER", strides=layer.strides)
            case "LSTM" | "Bidirectional":
                value = value if takes_words else graph.add("Transpose", value, perm=[1, 0, 2])
                value = _add_lstm(graph, getattr(layer, "forward_layer", layer), value, weights, lengths)
            case other:
                assert other in ("Dropout", "GaussianNoise"), other
    if takes_words:
        _add_shares(graph, value, network.output_shape[-1])
    return graph.to_bytes()


def weights_of(graph: bytes) -> list[Array]:
    """Undo `to_graph`, as far as `set_weights` needs."""
    constants = onnx.load_from_string(graph).graph.initializer
    stored = (each for each in constants if each.name.startswith(_WEIGHT) and not each.external_data)
    return [onnx.numpy_helper.to_array(each) for each in stored]


def _add_lstm(graph: Graph, layer: Any, value: str, weights: list[str], lengths: str) -> str:
    """Time comes first. The rearranging of weights happens once, when the graph is loaded."""
    ways = len(weights) // 3
    gates = np.arange(4 * layer.units).reshape(4, -1)[[0, 3, 1, 2]].ravel()  # ONNX has them in another order

    def stacked(names: list[str]) -> str:
        rows = (graph.add("Gather", graph.add("Transpose", name), gates) for name in names)
        return graph.add("Concat", *(graph.add("Unsqueeze", each, np.array([0])) for each in rows), axis=0)

    kernel, recurrent, bias = (stacked(weights[part::3]) for part in range(3))
    bias = graph.add("Concat", bias, np.zeros((ways, len(gates))), axis=1)
    steps = graph.add(
        "LSTM",
        *(value, kernel, recurrent, bias, lengths),
        hidden_size=layer.units,
        direction="bidirectional" if ways == 2 else "forward",
    )
    value = graph.add("Transpose", steps, perm=[0, 2, 1, 3])
    value = value if layer.return_sequences else graph.add("Gather", value, np.array(-1))
    return graph.add("Reshape", value, np.array([-1, ways * layer.units]))


def _add_shares(graph: Graph, value: str, tags: int) -> None:
    """By sentence and word. Softmax is slow on rows this short, so it is spelt out."""
    powers = graph.add("Exp", graph.add("Clip", value, np.array(-_LARGEST_POWER), np.array(_LARGEST_POWER)))
    shares = graph.add("Div", powers, graph.add("MatMul", powers, np.ones((tags, tags))))
    shape = graph.add("Concat", np.array([-1]), graph.add("Shape", graph.input, end=1), np.array([tags]), axis=0)
    graph.add("Transpose", graph.add("Reshape", shares, shape), perm=[1, 0, 2])
