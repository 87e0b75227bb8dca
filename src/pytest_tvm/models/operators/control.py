"""Control flow, sequences, optionals and chance."""

from dataclasses import replace

from pytest_tvm.models.operators.layers import NETWORK
from pytest_tvm.models.operators.operator import Operator, Role, Rounding, table
from pytest_tvm.models.operators.shaping import SIZES

_RANDOM = Operator(Rounding.ARITHMETIC, is_random=True)

OPERATORS = table(
    ("If", replace(NETWORK, roles={0: Role("switch")})),
    ("Loop", replace(NETWORK, roles={0: SIZES})),
    ("Scan SequenceMap", NETWORK),
    ("ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase", Operator()),
    ("SequenceInsert SequenceLength Optional OptionalGetElement OptionalHasElement", Operator()),
    (
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
        _RANDOM,
    ),
    ("Dropout", replace(_RANDOM, roles={1: Role(low=0.1, high=0.9), 2: Role("off")})),
)
