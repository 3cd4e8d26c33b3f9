"""What a program reads and writes, and where each value comes from."""
