"""Each elementwise operation once: its value and its partial derivatives."""

from autodiff.rules.special import SPECIAL
from autodiff.rules.table import TABLE

#: A rule's position here is its opcode.
RULES = (*TABLE, *SPECIAL)
OPCODE = {rule.name: opcode for opcode, rule in enumerate(RULES)}
