"""Why a step could not be audited: a shape that the audit cannot take, or an error in it."""

import contextlib
import math
import re
import traceback
from collections.abc import Iterator

from tutorial_lib.report import _SEVERITIES, FAIL, Check

UNFIT, STOPS, LEARNT, HIDDEN, LOG = _SEVERITIES

_SHAPES = """Return step(real), a pair (critic_step, generator_step), or a compiled Keras model. \
docs/audit.md has a recipe for the steps that a Trainer takes. Wrap any other shape:
    def step(real):
        return my_step(real, other_arguments)
    return step"""
_INPUTS = """With label_shape=, the batch is (real, labels), and each network takes [x, labels] \
and gives one output. Wrap networks that your code calls in another way:
    def my_critic(x, labels, training=None):
        return critic([x, labels], training=training)
    my_critic.trainable_variables = critic.trainable_variables"""
_STRATEGY = """If the step calls strategy.run itself, pass calls_run=True, and give it the audit's \
strategy in make_step:
    my_script.strategy = tf.distribute.get_strategy()"""
GLOBALS = """Use the networks and optimizers that make_step is given, since the audit reads \
gradients through them. If yours are globals or attributes, replace them there:
    my_script.generator, my_script.critic = generator, critic
    my_script.g_opt, my_script.c_opt = generator_optimizer, critic_optimizer
    return my_script.train_step.python_function  # a tf.function keeps its old networks"""
FROZEN = (
    "Take out `trainable = False`, or set it back to True before that network's update. A custom "
    "step has no need to freeze a network: each optimizer moves only the weights it is given."
)

# A pattern in the error's text, and the adapter or the fix. The first that matches is used.
_UNFIT = {
    r"the \w+ is (called with other inputs than expected|given [^\n]*, but data_shape=\(.*?\))": (
        _INPUTS
    ),
    r"Iterating over a symbolic `?tf.Tensor`? is not allowed|too many values to unpack": _INPUTS,
    r"Method requires being in cross-replica context": _STRATEGY,
    r"Mixing different tf.distribute.Strategy objects": f"{GLOBALS}\n{_STRATEGY}",
    r"not an iterator": _SHAPES,
    r"[^\n]*evenly divi[^\n]*": (
        "For the audit, cut the shard into 2 or 3 parts. Its size, b, is in the report's title."
    ),
    r"[^\n]*(float16|\bhalf\b)[^\n]*": (
        "Cast to the other tensor's dtype, as in tf.cast(real, fake.dtype), and not to a named one."
        " The audit's networks give float32, whatever yours do."
    ),
}
_KNOWN = {
    r"latent_dim=[^\n]*, but the step's noise has length \d+": (
        "Pass the audit the latent_dim that the step draws."
    ),
    r"Unable to automatically build the model": (
        "Under a strategy, fit builds the model by calling it, and a GAN has no call(). Set "
        "self.built = True at the end of __init__."
    ),
    r"'tf\.\w+' op (isn't compilable|TF/XLA TPU bridge input check)": (
        "Take that op out of the step: return the value, and print or process it on the host."
    ),
    r"merge_call|synchronization point": (
        "Keep optimizer updates, and networks with a synchronised BatchNorm, out of tf.range "
        "loops, tf.cond and nested tf.functions: use a Python loop, or put the loop or the choice "
        "around strategy.run."
    ),
    r"has no attribute 'numpy'|symbolic|SymbolicTensor": (
        "The step is traced, so its tensors have no values yet: use TensorFlow ops, not "
        ".numpy(), int() or NumPy. On a TPU the replica id is a tensor too."
    ),
    r"No gradients provided": (
        "Call the network inside its tape, and keep stop_gradient and NumPy out of the path to "
        "the loss."
    ),
    r"None values not supported|value \(None\)|'NoneType'": (
        "A gradient is probably None: watch the interpolated points before the critic sees "
        "them, and call the critic inside that tape."
    ),
    r"cannot be reduced with the given reduce op": "Call strategy.reduce on each value by itself.",
    r"Unknown variable": "Give each optimizer the weights of its own network.",
    r"singleton tf\.Variables|create variables|creating variables": (
        "Create variables, metrics and layers in make_step, not in the step."
    ),
    r"Dimensions must be equal|Incompatible shapes[^\n]*|is incompatible with": (
        "A shard is smaller than the global batch: take the size from tf.shape(real)[0], and "
        "check data_shape and the mix's shape."
    ),
    r"<lambda>.*not a valid (root )?scope name": (
        "Give the function a name with def: TPUStrategy refuses a tf.function made from a lambda."
    ),
}


class StepError(Exception):
    """The step could not be audited. `fix` is set when the cause is already known."""

    def __init__(self, message: str, fix: str = "", severity: str = STOPS) -> None:
        super().__init__(message)
        self.fix, self.severity = fix, severity


@contextlib.contextmanager
def blaming_the_step() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StepError(str(error)) from error


def wrong_shape(problem: str) -> StepError:
    return StepError(problem, _SHAPES, UNFIT)


def wrong_size(network: str, takes: tuple[int, ...], length: int) -> ValueError:
    if network == "critic":
        return ValueError(f"the critic is given {length} values an example, but data_shape={takes}")
    expected = takes if len(takes) > 1 else math.prod(takes)
    return ValueError(f"latent_dim={expected}, but the step's noise has length {length}")


def explain(name: str, error: StepError) -> Check:
    cause = error.__cause__
    if cause is None:
        expected = "a step that updates both networks"
        return Check(name, FAIL, str(error), expected, error.fix, severity=error.severity)
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(cause))
    # AutoGraph and Keras wrap a message in frames and argument lists. Those lines of source
    # could match any pattern, so look only at the message.
    message = re.sub(r'(?m)^ *File ".*\n.*\n|^.*note: (called from|see current).*\n', "", text)
    message = message.replace("in user code:", "").split("Arguments received by")[0]
    summary, severity = " ".join(message.split())[:300], STOPS
    fix = (
        "The audit cannot tell the cause; read the traceback. It gives each function the batch, "
        "and calls the critic's first, so wrap a function that expects something else."
    )
    for pattern, known_fix in (_UNFIT | _KNOWN).items():
        if match := re.search(pattern, message):
            summary, fix = match[0] if len(match[0]) > 28 else summary, known_fix
            severity = UNFIT if pattern in _UNFIT else STOPS
            break
    kind = type(cause).__name__
    measured = f"{kind}: {summary.removeprefix(f'{kind}: ')}"
    whole = "".join(traceback.format_exception(cause))
    return Check(name, FAIL, measured, "no error", error.fix or fix, whole, severity)
