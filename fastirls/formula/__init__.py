"""Models written as formulas. Needs the extra ``fastirls[formula]``, which is imported on use.

formulaic parses the formula, runs its transforms and supplies the contrasts. The matrix is built here, because
formulaic's is dense or slow, and codes a row with an unknown level as the baseline.
"""

from ._fit import fit_formula
from ._result import FormulaBatchResult, FormulaGLMResult, FormulaInstrumentalResult, FormulaLassoResult, FormulaResult

__all__ = [
    "FormulaBatchResult",
    "FormulaGLMResult",
    "FormulaInstrumentalResult",
    "FormulaLassoResult",
    "FormulaResult",
    "fit_formula",
]
