"""The primitives, a file for each family. Each checks its arguments, edits the draft and proves the edit legal."""
