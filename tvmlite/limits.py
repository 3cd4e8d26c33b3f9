"""Limits on input. Each is far above real use, and past it comes a quick refusal."""

SOURCE_CHARACTERS = 16_000_000
SOURCE_TOKENS = 2_000_000
LINE_TOKENS = 100_000
PYTHON_FILE_CHARACTERS = 1_000_000  # of a file that holds other Python around its definitions
NESTING = 200  # of statements within statements, and of brackets
DECLARATIONS = 1_000  # lets and allocations in scope at once, since each holds the statements after it
EXPRESSION_DEPTH = 3_000  # a sum of n terms is n deep
EXPRESSION_SIZE = 100_000  # operations, counting a shared part each time that it appears
CONSTANT_BITS = 4_096  # of an integer worked out while parsing
SEQUENCE_LENGTH = 100_000  # of a list, tuple or string built while parsing
EVALUATION_STEPS = 500_000  # in comprehensions, lambdas and macros, in all
INLINED_STATEMENTS = 100_000  # that calls between functions may add
VECTOR_LANES = 1_024  # of a type such as float32x4; a vectorized loop of any length is cut into pieces
UNROLLED_STATEMENTS = 1_024  # that one loop nest may grow to; a longer unrolled loop stays a loop
UNROLLED_OPERATIONS = 50_000  # likewise, in the expressions of those statements
TILE_LEVELS = 1_000  # factors that one sampling step may give
FACTOR_SEARCH = 1_000_000  # the largest prime that is tried as a factor of an extent
FOREIGN_LLVM_SECONDS = 120  # to choose instructions for a program with LLVM intrinsics or imported text
TRIAL_SECONDS = 60  # that tuning waits for one candidate to build, or to run when there is no faster one yet
