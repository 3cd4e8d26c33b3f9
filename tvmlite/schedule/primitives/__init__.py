"""The primitives, a file for each family. Each checks its arguments, edits the state and proves the edit legal."""
