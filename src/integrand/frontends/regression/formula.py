"""A formula's response, terms and group effects. The tokens and the algebra of terms are formulaic's."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from ...runtime.errors import ModelError
from ...runtime.frozen import frozen
from ...tables.labels import tidy
from .atoms import CODINGS, FIELDS, WHOLE_TERMS, Atom, is_declared_distinct, read_call

MAX_LENGTH = 10_000
MAX_NESTING = 20
MAX_TERMS = 2_000
MAX_PRODUCTS = 20_000  # formed while multiplying out, before repeats are merged

Term = tuple[Atom, ...]  # a product; the empty one is the intercept


def term_name(term: Term, empty: str = "Intercept") -> str:
    return ":".join(atom.name for atom in term) or empty


@frozen
class Response:
    value: Atom
    success: str | None = None
    trials: Atom | None = None
    weights: Atom | None = None
    errors: Atom | None = None
    event: Atom | None = None  # of Surv
    entry: Atom | None = None  # the time from which a row was at risk
    status: Atom | None = None  # of censored
    upper: Atom | None = None  # the far end of an interval
    low: Atom | None = None  # the bounds of truncation
    high: Atom | None = None

    @property
    def is_incomplete(self) -> bool:
        """Whether it is censored or truncated."""
        return any((self.event, self.status, self.low, self.high))

    def atoms(self) -> list[Atom]:
        return [atom for atom in vars(self).values() if isinstance(atom, Atom)]

    def columns(self) -> list[str]:
        return columns_of(*self.atoms())


@frozen
class Grouped:
    """`(terms | factor)`."""

    terms: tuple[Term, ...]
    factor: Term
    is_correlated: bool


@frozen
class Formula:
    response: Response
    terms: tuple[Term, ...]
    groups: tuple[Grouped, ...]
    offsets: tuple[Atom, ...]
    fields: tuple[Atom, ...]
    specials: tuple[Atom, ...]  # s(), gp(), mo(), mi() and strata()
    serial: Atom | None  # ar()
    has_dot: bool
    named: tuple[str, ...] = ()  # the columns that the text names as terms, even if only to remove them

    def atoms(self) -> list[Atom]:
        """All those of the right side that are read as numbers or levels, except the inputs of ar()."""
        grouped = [term for group in self.groups for term in (*group.terms, group.factor)]
        inner = [atom for term in self.specials for atom in term.input_atoms()]
        return [*itertools.chain(*self.terms, *grouped), *inner, *self.offsets]

    def predictors(self) -> list[str]:
        """The columns that the linear predictor reads."""
        return columns_of(*self.atoms(), *(atom.arguments(1)[0] for atom in self.fields))

    def grouped_columns(self) -> list[str]:
        """Those that the group and spatial effects read."""
        return replace(self, terms=(), offsets=(), specials=()).predictors()

    def coefficients(self) -> list[str]:
        """The names of those that are a change for each unit, level or step."""
        stepped = [term.name for term in self.specials if term.callee in ("mo", "mi")]
        return [*(term_name(term) for term in self.terms if term), *stepped]

    def imputed(self) -> set[str]:
        """The columns that may have gaps, since only mi() reads them."""
        rest = replace(self, specials=tuple(term for term in self.specials if term.callee != "mi"))
        return set(self.columns()) - set(rest.columns())

    def declared_factors(self) -> list[str]:
        """The columns inside C() and its kin."""
        return columns_of(*(atom for atom in (self.response.value, *self.atoms()) if atom.callee in CODINGS))

    def labelled(self) -> list[str]:
        """The columns whose numbers may serve as labels."""
        series = self.serial.time_and_series()[1] if self.serial else None
        compared = [name for atom in (*self.response.atoms(), *self.atoms()) for name in atom.compared_with_text()]
        return [*self.declared_factors(), *self.declared_distinct(), *columns_of(*self.groupings(), series), *compared]

    def groupings(self) -> list[Atom]:
        """The atoms that are taken for levels without being inside C()."""
        inputs = [term.arguments(1)[0] for term in self.specials if term.callee in ("mo", "strata")]
        return [*(atom for group in self.groups for atom in group.factor), *inputs]

    def strata(self) -> Atom | None:
        """What gives each of its levels a baseline hazard of its own."""
        return next((term.arguments(1)[0] for term in self.specials if term.callee == "strata"), None)

    def measured(self) -> tuple[str, ...]:
        """The columns that are only ever multiplied by a coefficient, if they hold numbers."""
        calls = [atom for atom in self.atoms() if not isinstance(atom.tree, ast.Name)]
        others = {*self.labelled(), *self.response.columns(), *columns_of(*calls)}
        return tuple(name for name in self.predictors() if name not in others)

    def wanted(self) -> list[str]:
        """The columns that the text names."""
        return [name for name in dict.fromkeys([*self.columns(), *self.named]) if name != "."]

    def declared_distinct(self) -> list[str]:
        """The columns whose labels are to be taken as they are spelt."""
        atoms = [atom for atom in (self.response.value, *self.atoms()) if is_declared_distinct(atom)]
        return columns_of(*atoms, *(atom.arguments(1)[0] for atom in self.fields))

    def columns(self) -> list[str]:
        serial = columns_of(*self.serial.input_atoms()) if self.serial else []
        return list(dict.fromkeys(self.response.columns() + self.predictors() + serial))


def joined(formulas: Sequence[Formula]) -> Formula:
    """The first, with the right sides of all."""
    kinds = ("terms", "groups", "offsets", "fields", "specials", "named")
    together: dict[str, Any] = {kind: sum((getattr(each, kind) for each in formulas), ()) for kind in kinds}
    return replace(formulas[0], **together)


def columns_of(*atoms: Atom | None) -> list[str]:
    return list(dict.fromkeys(name for atom in atoms if atom for name in atom.columns()))


def parse(text: str, header: Sequence[str] | None = None) -> Formula:
    """Read and check a formula. `header` gives the columns for which a dot may stand."""
    if not isinstance(text, str):
        raise ModelError(f'The formula must be a text such as "y ~ x", but it is a {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise ModelError(f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    if max(itertools.accumulate(((c in "([{") - (c in ")]}") for c in text), initial=0)) > MAX_NESTING:
        raise ModelError(f"The formula's brackets are nested more than {MAX_NESTING} deep.")
    formula = _parse(tidy(text), None)
    return _parse(tidy(text), tuple(header)) if formula.has_dot and header is not None else formula


@lru_cache(maxsize=32)
def _parse(text: str, header: tuple[str, ...] | None) -> Formula:
    pieces = _pieces(text)
    if pieces.count("~") != 1 or pieces[-1] == "~":
        raise ModelError(f"The formula is {text!r}, but it must be a response, one ~, and terms: y ~ x + (1 | g).")
    if pieces[1] != "~" or not isinstance(pieces[0], Atom):
        raise ModelError(
            f"The left side of {text!r} must be one column or call, such as y, log(y), p(successes, trials), "
            "weighted(y, w), se(y, s), Surv(time, event), censored(y, status) or truncated(y, lb=0). Put `backquotes` "
            "round a name with spaces or signs in it."
        )
    depths = list(itertools.accumulate((piece == "(") - (piece == ")") for piece in pieces))
    if depths[-1] or min(depths):
        raise ModelError(f"The brackets of {text!r} do not match.")
    response = _response(pieces[0])
    taken = response.columns()
    algebra = _Algebra([Atom.of(ast.Name(name)) for name in header or ["."] if name not in taken])
    formula = _by_kind(response, algebra.expand(algebra.skeleton(pieces[2:])), "." in pieces)
    for atom in pieces[2:]:
        if isinstance(atom, Atom) and atom.callee == "offset" and atom.arguments(1)[0] not in formula.offsets:
            raise ModelError(
                f"{atom.name} must be added as a term of its own: a minus sign removes a term. To subtract it, write "
                f"+ offset(-({atom.arguments(1)[0].name}))."
            )
    formula.columns()  # checks every call before any is made
    return replace(formula, named=tuple(x.name for x in pieces if isinstance(x, Atom) and isinstance(x.tree, ast.Name)))


def _pieces(text: str) -> list[Atom | str]:
    """Atoms, and as plain text the operators, brackets and numbers between them."""
    pieces: list[Atom | str] = []
    try:
        for token in tokenize(text):
            kind = token.kind.value if token.kind else "value"
            if kind == "python":
                is_braced = text[token.source_start or 0] == "{"
                pieces.append(read_call(f"I({token.token})" if is_braced else token.token))
            elif kind == "name" and token.token != ".":
                pieces.append(Atom.of(ast.Name(token.token)))
            elif kind == "operator":
                pieces += ["%in%"] if token.token == "in" else re.findall(r"\|\||\*\*|\S", token.token)
            else:
                pieces.append(token.token)
    except FormulaicError as error:
        raise ModelError(f"Cannot read the formula {text!r}. {str(error).splitlines()[0]}") from None
    return pieces


def _response(atom: Atom) -> Response:
    match atom.callee, atom.tree:
        case "weighted", _:
            inner, weights = atom.arguments(2)
            return replace(_response(inner), weights=weights)
        case "se", _:
            inner, errors = atom.arguments(2)
            return replace(_response(inner), errors=errors)
        case "Surv", _:
            *entry, time, event = _given(
                atom, ("time", "time2", "event"), "Surv(time, event) or Surv(start, stop, event)"
            )
            return Response(time, event=event, entry=next(iter(entry), None))
        case "censored", _:
            inner, *upper, status = _given(
                atom, ("y", "y2", "status"), "censored(y, status) or censored(low, high, status)"
            )
            return replace(_response(inner), status=status, upper=next(iter(upper), None))
        case "truncated", ast.Call(args=[inner, *bounds], keywords=keywords):
            given = dict(zip(("lb", "ub"), bounds, strict=False)) | {str(k.arg): k.value for k in keywords}
            if not given or len(given) != len(bounds) + len(keywords) or set(given) - {"lb", "ub"}:
                raise ModelError(f"Cannot read {atom.name}. Write truncated(y, lb=0), with lb, ub or both.")
            low, high = (
                Atom.of(given[k]) if k in given and ast.unparse(given[k]) != "None" else None for k in ("lb", "ub")
            )
            return replace(_response(Atom.of(inner)), low=low, high=high)
        case "p" | "prop" | "proportion", _:
            successes, trials = atom.arguments(2)
            return Response(successes, trials=trials)
        case "cbind", _:
            successes, failures = atom.arguments(2)
            match failures.tree:
                case ast.BinOp(left=total, op=ast.Sub(), right=taken) if Atom.of(taken) == successes:
                    return Response(successes, trials=Atom.of(total))
            return Response(successes, trials=Atom.of(ast.BinOp(successes.tree, ast.Add(), failures.tree)))
        case None, ast.Subscript(value=ast.Name() as column, slice=ast.Name(id=level) | ast.Constant(value=level)):
            return Response(Atom.of(column), success=str(level))
    return Response(atom)


def _given(atom: Atom, keywords: tuple[str, ...], usage: str) -> list[Atom]:
    """Two or three arguments, with any that are named put in their order."""
    named = {keyword.arg: keyword.value for keyword in atom.tree.keywords}
    nodes = [*atom.tree.args, *(named[key] for key in keywords if key in named)]
    if len(nodes) not in (2, 3) or set(named) - set(keywords[len(atom.tree.args) :]):
        raise ModelError(f"Cannot read {atom.name}. Write {usage}.")
    return list(map(Atom.of, nodes))


@dataclass
class _Algebra:
    """Stands a symbol for each atom and each bracket with a bar, so that formulaic sees nothing else."""

    dot: list[Atom]
    meanings: dict[str, Any] = field(default_factory=dict)
    symbols: dict[Atom | tuple[Grouped, ...], str] = field(default_factory=dict)

    def symbol(self, meaning: Atom | tuple[Grouped, ...]) -> str:
        symbol = self.symbols.setdefault(meaning, f"_{len(self.symbols)}_")
        self.meanings[symbol] = meaning
        return symbol

    def skeleton(self, pieces: list[Atom | str]) -> list[str]:
        stack: list[list[str]] = [[]]
        for piece in pieces:
            if piece == "(":
                stack.append([])
            elif piece == ")":
                inner = stack.pop()
                stack[-1] += [self.symbol(self.grouped(inner))] if {"|", "||"} & set(inner) else ["(", *inner, ")"]
            elif piece == ".":
                stack[-1].append(f"({' + '.join(map(self.symbol, self.dot))})")
            else:
                stack[-1].append(self.symbol(piece) if isinstance(piece, Atom) else piece)
        return stack[0]

    def grouped(self, inner: list[str]) -> tuple[Grouped, ...]:
        bar = next(i for i, piece in enumerate(inner) if piece in ("|", "||"))
        terms, factors = self.expand(inner[:bar]), [term for term in self.expand(inner[bar + 1 :]) if term]
        if not terms or not factors or not all(isinstance(atom, Atom) for term in terms + factors for atom in term):
            raise ModelError("A group effect needs plain terms before its bar and a column after it: (1 + x | g).")
        return tuple(Grouped(tuple(terms), factor, inner[bar] == "|") for factor in factors)

    def expand(self, skeleton: list[str]) -> list[tuple[Any, ...]]:
        if {"|", "||"} & set(skeleton):
            raise ModelError("Put each group effect in its own brackets, with one bar: y ~ x + (1 | g) + (1 | h).")
        parser, text = DefaultFormulaParser(), " ".join(skeleton)
        try:
            _check_growth(parser.get_ast(text))
            terms = [[factor.expr for factor in term.factors] for term in parser.get_terms(text).root]
        except (FormulaicError, ValueError, SyntaxError) as error:
            reason = re.sub(r"_\d+_", self._spelling, str(error).splitlines()[0])
            hint = "Put `backquotes` round a name with spaces or signs in it, and arithmetic inside I()."
            raise ModelError(f"Cannot read the formula. {reason} {hint}") from None
        if numbers := [word for term in terms for word in term if word not in self.meanings and word != "1"]:
            raise ModelError(f"The formula has {numbers[0]} as a term. Arithmetic goes inside I(), as in I(2 * x).")
        if len(terms) > MAX_TERMS:
            raise ModelError(f"The formula has {len(terms):,} terms, and the limit is {MAX_TERMS:,}.")
        return sorted((tuple(self.meanings[word] for word in term if word != "1") for term in terms), key=len)

    def _spelling(self, symbol: re.Match[str]) -> str:
        return getattr(self.meanings.get(symbol[0]), "name", "(... | ...)")


def _check_growth(root: Any) -> None:
    """Bound the number of terms before they are formed, since a * b * c * ... doubles it at each step."""
    nodes, counts = [root], {}
    for node in nodes:
        nodes += getattr(node, "args", [])
    for node in reversed(nodes):
        if not hasattr(node, "args"):
            counts[id(node)] = 1
            continue
        a, b = (counts[id(node.args[i])] if node.args else 1 for i in (0, -1))
        if node.operator.symbol in ("**", "^"):
            if a == 1:
                raise ModelError("In a formula, a power crosses terms: (a + b + c)**2. For a square, write I(x**2).")
            count = a ** min(int(str(node.args[1])), MAX_NESTING)
        else:
            count = {":": a * b, "*": a * b + a + b}.get(node.operator.symbol, a + b)
        if count > MAX_PRODUCTS:
            raise ModelError(
                f"Multiplying out the formula gives more than {MAX_PRODUCTS:,} products. Cross fewer terms."
            )
        counts[id(node)] = count


def _by_kind(response: Response, terms: list[tuple[Any, ...]], has_dot: bool) -> Formula:
    plain, groups, offsets, whole = [], [], [], list[Atom]()
    for term in terms:
        if all(isinstance(part, Atom) and part.callee not in ("offset", *FIELDS, *WHOLE_TERMS) for part in term):
            plain.append(term)
        elif len(term) > 1:
            raise ModelError(
                "A group effect, an offset, a spatial term, s(), gp(), mo(), mi(), ar() or strata() cannot be "
                "part of an interaction. Add it with +; for a curve at each level, write g + s(x, by=g)."
            )
        elif not isinstance(term[0], Atom):
            groups += term[0]
        elif term[0].callee == "offset":
            offsets += term[0].arguments(1)
        else:
            whole.append(term[0])
    fields, serial = ([atom for atom in whole if atom.callee in callees] for callees in (FIELDS, ["ar"]))
    specials = [atom for atom in whole if atom not in (*fields, *serial)]
    if not (plain or groups or fields or specials):
        raise ModelError("The formula has no term to estimate. For an intercept alone, write y ~ 1.")
    if len(serial) > 1:
        raise ModelError("The residuals can follow only one ar() term.")
    if sum(atom.callee == "strata" for atom in specials) > 1:
        raise ModelError("A formula takes one strata() term. Make a column of the combinations of levels.")
    kinds = tuple(plain), tuple(groups), tuple(offsets), tuple(fields), tuple(specials)
    return Formula(response, *kinds, next(iter(serial), None), has_dot)
