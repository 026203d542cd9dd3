"""Sizes past which input is refused."""

MAX_LINE_BYTES = 2**23
MAX_NODES = 2**31 - 1
MAX_TERMS = 1000
MAX_TERM_LENGTH = 500  # characters
MAX_GROUPS = 12  # of `by`
MAX_CONTROLS = 1000
MAX_TYPES = 32  # of event, in a risk set
MAX_SUBSET = 20  # the order of a term of hyperevents
