import pickle

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from tvmlite.ir import assert_structural_equal
from tvmlite.ir.verify import verify
from tvmlite.script import from_source
from tvmlite.testing import assert_equivalent
from tvmlite.testing.strategies import prim_funcs

seeded = settings(deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck))


def test_programs_are_varied_and_survive_printing_and_pickling():
    scripts = []

    @settings(seeded, max_examples=150)
    @given(prim_funcs())
    def check(func):
        verify(func)
        scripts.append(func.script())
        parsed = from_source(scripts[-1])
        assert_structural_equal(func, parsed)
        assert parsed.script() == scripts[-1]
        assert_structural_equal(func, copy := pickle.loads(pickle.dumps(func)))
        assert_equivalent(func, copy, build=False)

    check()
    for feature in ["T.init", "alloc_buffer", "match_buffer", "if_then_else", "float16", "uint", "bool", "%", '_1"']:
        assert any(feature in script for script in scripts), feature


def test_a_failure_shrinks_to_a_short_script():
    @settings(seeded, phases=[Phase.generate, Phase.shrink])
    @given(prim_funcs())
    def check(func):
        assert "T.init" not in func.script()

    with pytest.raises(AssertionError) as caught:
        check()
    report = caught.value.__notes__[0]
    assert "T.init" in eval(report[report.index("from_source") : report.rindex(",")]).script()
    assert report.count("\n") < 20


def test_bad_options():
    with pytest.raises(ValueError, match="at least one stage"):
        prim_funcs(max_stages=0)
