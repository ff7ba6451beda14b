"""From the text of a formula to its terms."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from .._runtime.warnings import warn
from ._expressions import COLUMN, analyse, label
from ._mistakes import check_foreign_syntax, hint_for_syntax, outline

_MOST_PRODUCTS = 10**6  # that the parser may form for one power; each takes it some microseconds


class Term(NamedTuple):
    """A product of expressions, times a number."""

    expressions: tuple[str, ...]
    multiplier: float = 1.0


class Parsed(NamedTuple):
    response: str
    has_intercept: bool
    terms: list[Term]  # main effects first, as in R
    offsets: list[str]
    absorbed: list[tuple[str, ...]]  # the terms after "|"
    mentioned: list[str]  # every bare name, those of removed terms included
    endogenous: list[Term]
    instruments: list[Term]


def parse(formula: str, columns: list[str]) -> Parsed:
    """`columns` are those that "." may stand for. It skips the ones that any other part of the formula reads."""
    check_foreign_syntax(formula)
    outer = outline(formula)[1]
    bar = outer.rfind("|")
    tilde = outer.rfind("~")
    if not 0 <= outer.find("~") < bar < tilde:
        return _parse_model(formula, columns)
    response = formula[: outer.find("~")]
    endogenous, instruments = (
        _parse_model(f"{response} ~ {part}", []) for part in (formula[bar + 1 : tilde], formula[tilde + 1 :])
    )
    if not (endogenous.terms and instruments.terms) or endogenous.offsets or instruments.offsets:
        raise ValueError("write the endogenous terms and then their instruments, as in 'y ~ w | x ~ z'")
    read = {
        name
        for term in endogenous.terms + instruments.terms
        for each in term.expressions
        for name in analyse(each).variables
    }
    model = _parse_model(formula[:bar], [name for name in columns if name not in read])
    for term in endogenous.terms:
        if any(set(term.expressions) == set(other.expressions) for other in model.terms):
            raise ValueError(f"{':'.join(map(label, term.expressions))} has an instrument, so leave it out before '|'")
    return model._replace(endogenous=endogenous.terms, instruments=instruments.terms)


def _parse_model(formula: str, columns: list[str]) -> Parsed:
    parser = DefaultFormulaParser()
    context: dict[str, Any] = {}
    try:
        tokens = list(parser.get_tokens_from_formula(formula, context=context))
        names = [token for token in tokens if token.kind is Token.Kind.NAME]
        for token in names:
            token.token = COLUMN + token.token
        taken = _read_outside_the_terms(tokens)
        context["__formulaic_variables_available__"] = [COLUMN + name for name in columns if name not in taken]
        tree = parser.get_ast_from_tokens(tokens, context=context)
        _check_powers(tree, context)
        sides: Any = parser.get_terms_from_ast(tree, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # formulaic colours the place for a terminal
        raise ValueError(f"the formula cannot be read{hint_for_syntax(formula)}: {reason}") from None

    left = getattr(sides, "lhs", ())
    right = getattr(sides, "rhs", ())
    parts = right if isinstance(right, tuple) else (right,)
    responses = [] if isinstance(left, tuple) else _terms(left)
    if len(responses) != 1 or len(responses[0].expressions) != 1 or responses[0].multiplier != 1 or len(parts) > 2:
        raise ValueError(
            f"the formula must have one response and its terms, as in 'y ~ x', 'y ~ x | firm' or "
            f"'y ~ w | firm | x ~ z' with an instrument, not {formula!r}"
        )
    terms = [term for term in _terms(parts[0]) if term.expressions != responses[0].expressions]
    if len(terms) < len(parts[0]):
        warn(f"the response {label(responses[0].expressions[0])} is also among the terms, and is left out there")
    offsets = [term for term in terms if any(analyse(each).is_call_of("offset") for each in term.expressions)]
    if any(len(term.expressions) > 1 or term.multiplier != 1 for term in offsets):
        raise ValueError("offset(...) must be a term of its own; put any product inside it")
    absorbed = [term.expressions for part in parts[1:] for term in _terms(part) if term.expressions]
    if len(absorbed) > 1 and (both := [term for term in terms if term.expressions in absorbed]):
        raise ValueError(
            f"{':'.join(map(label, both[0].expressions))} stands on both sides of '|', where factors are absorbed; "
            "leave it out on one, or for ivreg's 'y ~ x + w | z + w', with the instrument z, write 'y ~ w | x ~ z'"
        )
    return Parsed(
        response=responses[0].expressions[0],
        has_intercept=any(not term.expressions for term in terms),
        terms=[term for term in terms if term.expressions and term not in offsets],
        offsets=[term.expressions[0] for term in offsets],
        absorbed=absorbed,
        mentioned=[label(token.token) for token in names],
        endogenous=[],
        instruments=[],
    )


def _terms(parsed: Any) -> list[Term]:
    terms = []
    for term in parsed:
        numbers = [factor for factor in term.factors if factor.eval_method.value == "literal"]
        expressions = tuple(factor.expr for factor in term.factors if factor not in numbers)
        terms.append(Term(expressions, math.prod(float(number.expr) for number in numbers)))
    return sorted(terms, key=lambda term: len(term.expressions))


def _read_outside_the_terms(tokens: list[Token]) -> set[str]:
    """The names before "~" and after "|"."""
    names: set[str] = set()
    is_outside = True
    for token in tokens:
        if token.kind is Token.Kind.OPERATOR and token.token in ("~", "|"):
            is_outside = token.token == "|"
        elif is_outside and token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            names.update(analyse(token.token).variables)
    return names


def _operations(tree: Any) -> Iterator[Any]:
    """Without recursion, because a long sum is a deep tree."""
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), ASTNode):
            yield node
            waiting.extend(node.args)


def _check_powers(tree: Any, context: dict[str, Any]) -> None:
    """In the algebra of formulas x * x is x, so a square would be dropped without a word."""
    for node in reversed(list(_operations(tree))):  # inner powers first, so that none is expanded unchecked
        if node.operator.symbol in ("*", ":") and all(isinstance(operand, Token) for operand in node.args):
            if node.args[0].token == node.args[1].token and node.args[0].kind is not Token.Kind.VALUE:
                _refuse_power(label(node.args[0].token), "2")
        elif node.operator.symbol in ("**", "^") and isinstance(node.args[1], Token):
            base, power = node.args
            terms = [term for term in _terms(base.to_terms(context=context)) if term.expressions]
            is_dot = isinstance(base, ASTNode) and base.operator.symbol == "."
            if len(terms) == 1 and power.token != "1" and not is_dot:
                _refuse_power("*".join(map(label, terms[0].expressions)), label(power.token))
            if power.token.isdigit() and len(terms) ** min(int(power.token), 64) > _MOST_PRODUCTS:
                raise ValueError(
                    f"{len(terms)} terms to the power {power.token} make more than the limit of {_MOST_PRODUCTS} "
                    "products; list the interactions that you need"
                )


def _refuse_power(base: str, power: str) -> None:
    raise ValueError(
        f"in a formula, * and ^ and ** cross terms, and {base} crossed with itself is only {base}; "
        f"write I({base}**{power}) for a power, or a:b for an interaction"
    )
