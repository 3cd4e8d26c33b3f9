"""A script that prints which of some features a CPU has. Arguments: triple, CPU, LLVM's flags, then the features.

LLVM has no query for this, but it inlines a function that needs a feature only into a caller that has it. For a
user's names this runs in a process of its own, because LLVM answers an unknown name on standard error, or by aborting.
"""

import sys

from llvmlite import binding as llvm

_PAIR = """
define void @needs{n}(ptr %p) "target-cpu"="{cpu}" "target-features"="{flags}" {{
  store volatile i8 0, ptr %p
  ret void
}}
define void @has{n}(ptr %p) {{
  call void @needs{n}(ptr %p)
  ret void
}}"""


def present(triple: str, cpu: str, flags: str, *features: str) -> list[str]:
    llvm.initialize_all_targets()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=flags)
    pairs = [_PAIR.format(n=n, cpu=cpu, flags=f"{flags},+{feature}".lstrip(",")) for n, feature in enumerate(features)]
    module = llvm.parse_assembly("\n".join([f'target triple = "{triple}"', *pairs]))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return [feature for n, feature in enumerate(features) if "@needs" not in str(module.get_function(f"has{n}"))]


if __name__ == "__main__":
    print(*present(*sys.argv[1:]))
