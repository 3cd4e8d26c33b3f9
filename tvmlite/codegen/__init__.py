"""From lowered loops to LLVM IR, written as text, and from that to machine code."""
