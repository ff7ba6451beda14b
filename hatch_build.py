"""The build hook. It compiles the kernels into `fastirls/_bundle`, and puts those that it needed into the wheel.

The bundle stays in the source tree, where `python -m fastirls`, the tests and the next build find it.
"""

import os
import sys
import sysconfig
import traceback
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        is_release = bool(os.environ.get("FASTIRLS_RELEASE"))
        sys.path.insert(0, self.root)
        os.environ.pop("NUMBA_CACHE_DIR", None)  # the bundle would go there
        try:
            from fastirls._precompile.build import build
            from fastirls._runtime.target import LEVELS

            names = build(is_complete=True, targets=LEVELS) if is_release else build(is_complete=False)
        except Exception:
            if is_release:
                raise
            self.app.display_warning(f"{traceback.format_exc()}The kernels will be compiled on first use instead.")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        if is_release:  # the code is linked when it is loaded, and asks for no version of the C library
            platform = platform.replace("linux", "manylinux2014")
        build_data["force_include"] |= {f"fastirls/_bundle/{name}": f"fastirls/_bundle/{name}" for name in names}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"
