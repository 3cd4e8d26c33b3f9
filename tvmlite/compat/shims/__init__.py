"""`tvmlite run` puts this folder on Python's path, where its files answer to the names of TVM's packages."""
