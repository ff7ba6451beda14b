"""Pickles that later releases can open."""

import importlib
from typing import Any, ClassVar


class Stored:
    """States its format in its pickle. When fields change, raise the version, and add a step to `_migrations`."""

    _format_version: ClassVar[int] = 3

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": self._format_version, **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        version = fields.pop("format_version")
        if version > self._format_version:
            raise ValueError(
                f"this result was saved in format {version}, but this fastirls reads up to {self._format_version}; "
                "upgrade it"
            )
        if version < self._format_version:
            # Imported by name, because the migrations know every kind of result, and all of those import this module.
            importlib.import_module("fastirls._migrations").migrate(self, fields, version)
        vars(self).update(fields)
