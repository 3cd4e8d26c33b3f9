"""TVM's modules, made of what the other packages hold. `paths` gives them TVM's import paths."""
