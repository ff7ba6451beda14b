import sys

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from fastirls._runtime.bundle import read_entry
from fastirls._runtime.dispatcher import Kernel

# No deadline, because the first example may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of the imported modules, so that any edit would change the seeded examples.
providers.is_local_module_file = lambda path: False


def pytest_addoption(parser):
    parser.addoption("--bundled", action="store_true", help="fail if the package calls a signature that is not bundled")


@pytest.fixture(autouse=True)
def every_signature_is_bundled(request):
    missed = []
    find = Kernel.find

    def watched(kernel, kinds):
        caller = sys._getframe(2)
        if caller.f_globals["__name__"].startswith("fastirls.") and not read_entry(kernel.entry_name(kinds)):
            missed.append(f"{kernel.name}{kernel.widened(kinds)} in {caller}")
        return find(kernel, kinds)

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--bundled"):
            patch.setattr(Kernel, "find", watched)
        yield
    assert not missed
