"""Each elementwise operation once: its value and its partial derivatives."""

from autodiff.rules.bessel import BESSEL
from autodiff.rules.classical import CLASSICAL
from autodiff.rules.holomorphic import HOLOMORPHIC
from autodiff.rules.incomplete import INCOMPLETE
from autodiff.rules.probabilities import PROBABILITIES
from autodiff.rules.special import SPECIAL
from autodiff.rules.table import TABLE

#: A rule's position here is its opcode.
RULES = (*TABLE, *SPECIAL, *INCOMPLETE, *BESSEL, *CLASSICAL, *PROBABILITIES, *HOLOMORPHIC)
OPCODE = {rule.name: opcode for opcode, rule in enumerate(RULES)}
