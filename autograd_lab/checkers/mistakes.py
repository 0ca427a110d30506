"""The mistakes that the checkers can name."""

from enum import StrEnum


class Mistake(StrEnum):
    """Each member is also its name in words.

    >>> print(Mistake.SIGN)
    wrong sign
    """

    SIGN = "wrong sign"
    FACTOR = "a constant factor"
    UPSTREAM_IGNORED = "the upstream gradient ignored"
    UPSTREAM_TWICE = "the upstream gradient applied twice"
    TRANSPOSE = "a missing transpose"
    RESHAPE = "a reshape in place of a transpose"
    BROADCAST = "a broadcast not summed back"
    AXIS = "a broadcast summed over the wrong axis"
    SWAPPED = "gradients of two inputs swapped"
    OVERWRITE = "overwriting instead of adding"
    DIAGONAL = "only the diagonal of the Jacobian"
    INPUT_FOR_OUTPUT = "input used for output"
    OUTPUT_FOR_INPUT = "output used for input"
    MASK = "a mask missing"
    IN_PLACE = "an input changed in place"
    SHAPE = "the right numbers in the wrong shape"
    CUT = "a path of the gradient cut off"
    NOT_FINITE = "a gradient that is not finite"


ADVICE = {
    Mistake.SIGN: "Look for a minus sign that was lost or added, as in a - b, 1/x or cos x.",
    Mistake.FACTOR: "A square brings down a 2. A mean divides by the count, and a sum does not.",
    Mistake.UPSTREAM_IGNORED: "The chain rule multiplies the local derivative by `grad`.",
    Mistake.UPSTREAM_TWICE: "`grad` is a factor of each term exactly once.",
    Mistake.TRANSPOSE: "For C = A @ B, dA = dC @ B.T and dB = A.T @ dC. After a sum, put the axis "
    "back before broadcasting. Square matrices hide both slips.",
    Mistake.RESHAPE: "Both give the same shape, but only a transpose moves elements between rows.",
    Mistake.BROADCAST: "Broadcasting uses an element many times, so sum over the stretched axes.",
    Mistake.AXIS: "Sum over the axes along which this input was stretched, and keep the others.",
    Mistake.SWAPPED: "This is another input's gradient. They go in the order of the inputs.",
    Mistake.OVERWRITE: "What is used twice gets the sum of both gradients: += at a fork, and "
    "np.add.at for repeated indices.",
    Mistake.DIAGONAL: "Each input moves several outputs, through a shared sum or batch statistics. "
    "Those are not constants: add their terms.",
    Mistake.INPUT_FOR_OUTPUT: "This formula is written in the op's output, but got its input.",
    Mistake.OUTPUT_FOR_INPUT: "This formula is written in the op's input, but got its output.",
    Mistake.MASK: "The op treats some elements differently, so their gradients differ too.",
    Mistake.IN_PLACE: "Other steps still need that array. Write `x = x * 2`, not `x *= 2`, and "
    "update weights only once all gradients are known.",
    Mistake.SHAPE: "A gradient has the shape of its input. Look at keepdims, or reshape it.",
    Mistake.CUT: "No gradient passes through .value, float(), detach, no_grad or stop_gradient.",
    Mistake.NOT_FINITE: "Look for 0/0 or 0·∞, also in the side of a `where` that is not chosen.",
}
