"""A case as a pytest item."""

from pathlib import Path
from typing import Any

import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.engine.engine import Checked
from pytest_tvm.plugin.fixtures import TvmCase
from pytest_tvm.plugin.harness import harness_of
from pytest_tvm.plugin.selection import PLANNED, SUBJECT
from pytest_tvm.zoo.plan import Model

_MARK = pytest.mark.tvm


class CaseItem(pytest.Item):
    """One case that no test of the user's asked for."""

    def __init__(self, *, model: Model, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stash[PLANNED] = model, case
        self.stash[SUBJECT] = self.subject
        self._case = case
        self._checked: Checked | None = None
        self.add_marker(_MARK)

    def subject(self) -> tuple[Model, Case]:
        return self.stash[PLANNED]

    def setup(self) -> None:
        """The check runs here, because only in setup can a broken model show as an error."""
        if self.config.option.setuponly:
            return
        harness, (model, case) = harness_of(self.config), self.subject()
        self._checked = harness.check(model, case, TvmCase(harness, model, case))
        if self._checked.verdict.status.is_error:
            self.runtest()

    def runtest(self) -> None:
        checked, self._checked = self._checked, None
        assert checked
        harness = harness_of(self.config)
        harness.enforce(harness.conclude(checked, self._case.id))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        """pytest parses the source of each frame, even for a failure that shows none."""
        excinfo.traceback = excinfo.traceback.cut(path=__file__).filter(excinfo)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        details = self._case.name.replace("-", ", ").replace("opset", "opset ", 1)
        path = self.config.rootpath / self._case.label
        return path, 0, f"{path.name} [{details}]"
