"""`curve_fit`: the default's likelihood, with a user's function in place of X @ coef.

fit.py       The public function.
inputs.py    SciPy's arguments, checked.
function.py  The user's f and its derivatives.
descent.py   Levenberg-Marquardt, with weights that are renewed at each step.
starts.py    Fits to the rows that the default keeps.
em.py        The default's EM from those.
choice.py    The choice among its ends.
stretches.py Runs of rejected rows.
ending.py    The pipeline's ending, for the fit that is linear about it.
result.py    What the user gets.
"""
