"""The settings that each library reads when it is loaded, so that all race on equal terms."""

import os


def use_threads(count):
    for pool in ("TVMLITE", "TVM", "OPENBLAS", "OMP", "MKL", "HL"):
        os.environ[f"{pool}_NUM_THREADS"] = count
    os.environ["TVM_BIND_THREADS"] = "0"  # or it would pin the thread that all the others call from
    os.environ["TVMLITE_CACHE"] = "off"
    for holds_numpy_back in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(holds_numpy_back, None)
