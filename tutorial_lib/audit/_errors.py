"""Turning an error from a step into its likely cause."""

import re
import traceback

from tutorial_lib.audit._probes import StepError
from tutorial_lib.report import FAIL, Check

# A pattern in the error's text, and the fix. The first that matches is used.
_KNOWN = {
    r"latent_dim=\d+, but the step's noise has length \d+": (
        "Pass audit_step the latent_dim that the step draws."
    ),
    r"'tf\.\w+' op (isn't compilable|TF/XLA TPU bridge input check)": (
        "Take that op out of the step: return the value, and print or process it on the host."
    ),
    r"merge_call|synchronization point": (
        "Keep optimizer updates out of tf.range loops, tf.cond and nested tf.functions: use a "
        "Python loop, or loop around strategy.run."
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
    r"Unknown variable": "Give each optimizer the weights of its own network.",
    r"singleton tf\.Variables|create variables|creating variables": (
        "Create variables, metrics and layers in make_step, not in the step."
    ),
    r"cross-replica context": (
        "The step is already on a replica: leave strategy.run and strategy.reduce to the loop "
        "around it."
    ),
    r"Dimensions must be equal|Incompatible shapes|is incompatible with": (
        "A shard is smaller than the global batch: take the size from tf.shape(real)[0], and "
        "check data_shape and the mix's shape."
    ),
    r"<lambda>.*not a valid (root )?scope name": (
        "Give the function a name with def: TPUStrategy refuses a tf.function made from a lambda."
    ),
}


def explain(name: str, error: StepError) -> Check:
    cause = error.__cause__
    if cause is None:
        return Check(name, FAIL, str(error), "a step that updates both networks", error.fix)
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(cause))
    # AutoGraph and Keras wrap a message in frames and argument lists. Those lines of source
    # could match any pattern, so look only at the message.
    message = re.sub(r'(?m)^ *File ".*\n.*\n|^.*note: (called from|see current).*\n', "", text)
    message = message.replace("in user code:", "").split("Arguments received by")[0]
    summary, fix = " ".join(message.split())[:300], "Read the traceback below."
    for pattern, known_fix in _KNOWN.items():
        if match := re.search(pattern, message):
            summary, fix = match[0] if len(match[0]) > 28 else summary, known_fix
            break
    whole = "".join(traceback.format_exception(cause))
    return Check(name, FAIL, f"{type(cause).__name__}: {summary}", "no error", fix, whole)
