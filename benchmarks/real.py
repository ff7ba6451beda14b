"""Public tables, with their dummies, ties and skewed columns: the default beside its peers."""

import numpy as np

import fastirls

from .accuracy.public_tables import load
from .common import Clocked
from .peers import FRAGILE_FITS, REGRESSION_PEERS

MODELS = {
    model.split()[1]: model
    for model in (
        "Ecdat Computers price ~ speed + hd + ram + screen + cd + premium + trend",
        "mosaicData TenMileRace net ~ age + sex",
        "wooldridge k401ksubs nettfa ~ e401k + inc + marr + age + fsize",
        "modeldata deliveries time_to_delivery ~ hour + day + distance",
        "nycflights13 weather humid ~ temp + dewp + wind_speed + visib",
        "AER CPS1988 np.log(wage) ~ experience + I(experience**2) + education + ethnicity",
        "wooldridge census2000 lweekinc ~ educ + exper + expersq",
        "ggplot2 diamonds np.log(price) ~ np.log(carat) + cut + color + clarity",
        "AER CPSSW8 earnings ~ gender + age + region + education",
        "lme4 InstEval y ~ C(studage) + C(lectage) + service + C(dept)",
        "AER Fertility age ~ morekids + work + afam + hispanic + other",
        "nycflights13 flights arr_delay ~ dep_delay + distance + carrier + origin",
    )
}
PEERS = {"lstsq": FRAGILE_FITS["lstsq"], "RLM": REGRESSION_PEERS["RLM"]}


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    return load(MODELS[name], 300_000)


class RealTables(Clocked):
    params = (list(MODELS), ["robust_regression", *PEERS])
    param_names = ("table", "solver")

    def setup(self, name, solver):
        X, y = table(name)
        padded = np.column_stack([np.ones(len(X)), X])
        self.warm(lambda: PEERS[solver](padded, y) if solver in PEERS else fastirls.robust_regression(X, y))
