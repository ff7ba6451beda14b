"""The vector registers of the CPU that Numba compiles for, and the block sizes that follow from them."""

from ..._runtime.target import HOST, IS_ARM

LANES = HOST.lanes  # doubles in a vector register
REGISTERS = 32 if LANES == 8 or IS_ARM else 16

PANEL = 4  # the register block is PANEL x BREADTH vectors of sums, plus BREADTH + 1 operands
BREADTH = (REGISTERS - 1) // (PANEL + 1)
PATCH = 4  # rows and columns that are transposed in registers at a time
BLOCK = 8  # vectors that a block product carries at once
NARROW = 16  # the most columns whose products are summed without transposing the rows
WORD = 64  # rows that share one word of a bit mask
MAGNITUDE_BITS = 2**63 - 1  # of a float64
