"""Edits and facts that several primitives share. Nothing here decides whether a step is legal."""
