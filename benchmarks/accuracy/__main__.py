"""Print the accuracy tables as Markdown. Every run is seeded, so the figures repeat."""

import argparse
from functools import partial

import fastirls

from . import (
    breakdown,
    clusters,
    coverage,
    curves,
    designs,
    efficiency,
    errors,
    generalised,
    lasso,
    measurements,
    multivariate,
    panels,
    public_tables,
    wide,
)

REGRESSION = {
    "breakdown": breakdown.report,
    "clusters": clusters.report,
    "efficiency": efficiency.report,
    "coverage": coverage.report,
    "errors": errors.report,
    "panels": panels.report,
    "wide": lambda _, quick: wide.report(quick),  # always `robust_sparse_regression`
    "designs": designs.report,
    "tables": public_tables.report,
    "large": partial(public_tables.report, large=True),
    "glm": lambda _, quick: generalised.report(quick),  # always `robust_glm`
    "curves": lambda _, quick: curves.report(quick),
    "lasso": lambda _, quick: lasso.report(quick),
    "measurements": lambda _, quick: measurements.report(quick),
}
SECTIONS = [*REGRESSION, *multivariate.SECTIONS]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--solver", default="robust_regression", help="a regression function of fastirls")
    parser.add_argument("--quick", action="store_true", help="about a tenth of the fits")
    options = parser.parse_args(arguments)
    if unknown := sorted(set(options.sections) - set(SECTIONS)):
        parser.error(f"there is no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if options.solver not in fastirls.__all__:
        parser.error(f"fastirls has no solver {options.solver}")
    solver = getattr(fastirls, options.solver)
    for section in options.sections or SECTIONS:
        report = partial(REGRESSION[section], solver) if section in REGRESSION else multivariate.SECTIONS[section]
        print(report(options.quick), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
