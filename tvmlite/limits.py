"""Limits on input. Each is far above real use, and past it comes a quick refusal."""

SOURCE_CHARACTERS = 16_000_000
NESTING = 200  # of statements within statements, and of brackets
EXPRESSION_DEPTH = 3_000  # a sum of n terms is n deep
CONSTANT_BITS = 4_096  # of an integer worked out while parsing
SEQUENCE_LENGTH = 100_000  # of a list, tuple or string built while parsing
EVALUATION_STEPS = 2_000_000  # in comprehensions, lambdas and macros, in all
UNROLLED_STATEMENTS = 4_096  # that one loop nest may grow to; a longer unrolled loop stays a loop
