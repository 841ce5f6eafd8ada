"""Random queries, as trees that can be made smaller.

It writes nothing on which engines differ by design: no cast of a fraction to an integer, no division by zero, and no
limit or numbering over an order with ties.
"""

import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tables import TABLES

# The columns of every relation, by their kinds.
COLUMNS = {
    "integer": ["i", "n"],
    "decimal": ["d"],
    "float": ["f"],
    "text": ["s"],
    "truth": ["b"],
    "time": ["day", "ts"],
}
NAMES = [name for names in COLUMNS.values() for name in names]
LITERALS = {
    "integer": ["0", "1", "2", "3", "5", "9", "(-1)", "CAST(NULL AS BIGINT)"],
    "decimal": ["0.5", "1.0", "2.25", "0.125", "(-0.75)"],
    "float": ["0e0", "5e-1", "82e-1", "1e300", "CAST('NaN' AS DOUBLE)"],
    "text": ["''", "'a'", "'ab'", "'a text of over twelve bytes'"],
    "truth": ["true", "false", "CAST(NULL AS BOOLEAN)"],
    "time": ["DATE '2024-02-29'", "TIMESTAMP '2024-02-29 00:00:00'", "TIMESTAMP '9999-12-31 00:00:00'"],
}

# `{same}` is an expression of the result's kind, and `{x}` of one kind throughout the form.
ANY_KIND = [
    "CASE WHEN {truth} THEN {same} ELSE {same} END",
    "CASE WHEN {truth} THEN {same} END",
    "CASE {x} WHEN {x} THEN {same} ELSE {same} END",
    "coalesce({same}, {same})",
    "nullif({same}, {same})",
]
FORMS = {
    "integer": [
        "({integer} + {integer})",
        "({integer} - {integer})",
        "({integer} * {integer})",
        "({integer} / nullif({integer}, 0))",
        "({integer} % 3)",
        "(-{integer})",
        "({integer} & {integer})",
        "length({text})",
        "TRY_CAST({integer} AS TINYINT)",
        "CAST(extract(day FROM {time}) AS BIGINT)",
        "greatest({integer}, {integer})",
    ],
    "decimal": [
        "({decimal} + {integer})",
        "({decimal} - {decimal})",
        "({decimal} * {decimal})",
        "({decimal} % 1)",
        "CAST({decimal} AS DECIMAL(18, 1))",
        "round({decimal}, 1)",
        "abs({decimal})",
    ],
    "float": ["({float} + {float})", "({float} * {decimal})", "(-{float})", "coalesce({float}, {decimal})"],
    "text": ["({text} || {text})", "upper({text})", "substr({text}, 2)", "CAST({integer} AS TEXT)"],
    "time": ["CAST({time} AS DATE)", "CAST(date_trunc('month', {time}) AS DATE)", "({time} - INTERVAL '1' DAY)"],
    "truth": [
        *["({x} {compare} {x})"] * 4,
        "({number} {compare} {number})",
        "({truth} AND {truth})",
        "({truth} OR {truth})",
        "(NOT {truth})",
        "({x} IS {not} NULL)",
        "({truth} IS {not} TRUE)",
        "({x} IS {not} DISTINCT FROM {x})",
        "({x} {not} BETWEEN {x} AND {x})",
        "({x} {not} IN ({x}, {x}))",
        "({x} {not} IN ({literal}, {literal}, {literal}, {literal}))",
        "({text} {not} LIKE '%a%')",
    ],
}
CHOICES = {"compare": ["=", "=", "<>", "<", "<=", ">", ">="], "not": ["", "NOT"]}
# The tables' other columns, under the names of those in `NAMES`.
OTHER_COLUMNS = [
    ["CAST(u AS INT)", "coalesce(place['x'], items[1])", "short", "f", "place['label']", "b", "day", "ts"],
    ["tiny", "CAST(huge % 7 AS BIGINT)", "wide", "CAST(single AS DOUBLE)", "tag", "clock > TIME '12:00:00'", "day", "stamp"],
    ["i", "pairs['k']", "d", "f", "s", "raw IS NULL OR items IS NOT NULL AND n = ANY (items)", "CAST(stamp AS DATE)", "ts"],
]
# Forms that the planner writes out with `@` twice, unless they are nested deeply.
COPYING = ["(@ {not} BETWEEN {truth} AND {truth})", "coalesce(nullif(@, {truth}), {truth})", "CASE WHEN @ THEN {truth} END"]
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
SET_OPERATIONS = ["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]
FRAMES = ["", "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING", "GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW"]


@dataclass(frozen=True)
class Node:
    """A piece of SQL. Another of its kind can take its place."""

    kind: str
    parts: tuple["Node | str", ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def descendants(self) -> Iterator["Node"]:
        for part in self.parts:
            if isinstance(part, Node):
                yield part
                yield from part.descendants()

    def smaller(self) -> Iterator["Node"]:
        yield from (other for other in self.descendants() if other.kind == self.kind)
        if self.kind in LITERALS and len(self.parts) > 1:
            yield node(self.kind, LITERALS[self.kind][0])
        for index, part in enumerate(self.parts):
            for other in part.smaller() if isinstance(part, Node) else ():
                yield Node(self.kind, (*self.parts[:index], other, *self.parts[index + 1 :]))


def node(kind: str, *parts: Node | str) -> Node:
    return Node(kind, parts)


def joined(items: list[Node]) -> Node:
    return node("list", *[part for item in items for part in (", ", item)][1:])


class Generator:
    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.pick = chance.choice
        self.aliases = (f"t{number}" for number in itertools.count())

    def query(self) -> Node:
        source, scope = self.source(self.pick([0, 1, 1, 2]), [])
        where = self.where(scope, 2)
        if self.chance.random() < 0.3:
            return self.grouped(source, where, scope)
        outputs = [self.expression(self.pick(list(COLUMNS)), scope, self.pick([0, 1, 2])) for _ in range(2)]
        if self.chance.random() < 0.2:
            outputs.append(self.window(scope))
        named = [node("output", output, f" AS c{index}") for index, output in enumerate(outputs)]
        return node("query", self.pick(["SELECT ", "SELECT ", "SELECT DISTINCT "]), joined(named), source, where)

    def partition(self) -> tuple[str, str]:
        """A table, and its rows where a condition is true, false and null."""
        whole = f"SELECT {', '.join(NAMES)} FROM {self.pick(['small', 'parts', 'adopted'])} t"
        condition = self.expression("truth", ["t"], 3)
        tests = [condition, f"NOT {condition}", f"{condition} IS NULL"]
        return whole, " UNION ALL ".join(f"{whole} WHERE {test}" for test in tests)

    def grouped(self, source: Node, where: Node, scope: list[str]) -> Node:
        keys = [self.column(kind, scope) for kind in self.chance.sample(list(COLUMNS), self.pick([0, 1, 2]))]
        totals = [self.aggregate(self.pick(list(COLUMNS)), scope) for _ in range(2)]
        totals.append(node("average", "avg(", self.expression(self.pick(["integer", "decimal"]), scope, 1), ")"))
        named = [node("output", output, f" AS c{index}") for index, output in enumerate(keys + totals)]
        grouping = self.pick(["{}", "{}", "ROLLUP ({})", "CUBE ({})"]).format(", ".join(map(str, keys)))
        return node("query", "SELECT ", joined(named), source, where, f" GROUP BY {grouping}" if keys else "")

    def aggregate(self, kind: str, scope: list[str]) -> Node:
        column = self.column(kind, scope[-1:])
        names = ["min(", "max("]
        if kind in ("integer", "decimal"):
            names += ["sum(", "sum(DISTINCT "]
        if kind == "integer" and self.chance.random() < 0.5:
            names = ["count(", "count(DISTINCT "]
            column = self.column(self.pick(list(COLUMNS)), scope[-1:])
        condition = node("filter", " FILTER (WHERE ", self.expression("truth", scope[-1:], 1, False), ")")
        return node("aggregate", self.pick(names), column, ")", condition if self.chance.random() < 0.2 else "")

    def window(self, scope: list[str]) -> Node:
        [key, order] = [self.column(self.pick(list(COLUMNS)), scope) for _ in range(2)]
        kind = self.pick(["integer", "decimal", "float"])
        # DuckDB refuses the variance of a NaN.
        names = ["sum", "avg", "min", "max", "count", *(["var_pop"] if kind == "decimal" else [])]
        call = f"{self.pick(names)}({self.column(kind, scope)})"
        call, frame = self.pick([(call, self.pick(FRAMES)), ("rank()", ""), ("dense_rank()", "")])
        partition = self.pick(["", f"PARTITION BY {key}"])
        return node("window", f"{call} OVER ({partition} ORDER BY {order} {self.pick(['', 'DESC'])} {frame})")

    def source(self, depth: int, outer: list[str]) -> tuple[Node, list[str]]:
        """A `FROM` clause, and the aliases that can be named under it."""
        left = next(self.aliases)
        if depth == 0 or self.chance.random() < 0.5:
            return node("from", " FROM ", self.relation(depth, outer), f" {left}"), [*outer, left]
        right = next(self.aliases)
        condition = self.expression("truth", [left, right], 1, False)
        link = self.link(left, right, ["=", "=", "=", "IS NOT DISTINCT FROM", "<"])
        on = node("truth", f"({link})", *self.pick([(), (" AND ", condition)]))
        sides = [self.relation(depth - 1, outer) for _ in range(2)]
        source = node("from", " FROM ", sides[0], f" {left} {self.pick(JOINS)} ", sides[1], f" {right} ON ", on)
        return source, [*outer, left, right]

    def link(self, left: str, right: str, comparisons: list[str]) -> str:
        """What joins two relations: one comparison, or now and then the two of a range."""
        is_range = self.chance.random() < 0.2
        operators = [self.pick(["<", "<="]), self.pick([">", ">="])] if is_range else [self.pick(comparisons)]
        keys = [self.pick(NAMES) for _ in operators]
        tests = zip(keys, operators, strict=True)
        return " AND ".join(f"{left}.{key} {operator} {right}.{key}" for key, operator in tests)

    def where(self, scope: list[str], depth: int) -> Node:
        return node("where", *self.pick([(), *[(" WHERE ", self.expression("truth", scope, depth))] * 2]))

    def relation(self, depth: int, outer: list[str]) -> Node:
        """A table or a subquery with the columns of `NAMES`."""
        table = self.pick([*TABLES, "small", "small", "parts", "parts", "whole", "adopted", "adopted"])
        every = ", ".join(NAMES)
        match self.chance.randrange(7) if depth else self.pick([0] * 4 + [1]):
            case 0:
                return node("relation", table)
            case 1:
                others = ", ".join(map("{} AS {}".format, self.pick(OTHER_COLUMNS), NAMES))
                return node("relation", f"(SELECT {others} FROM {table})")
            case 2:
                sides = [node("query", f"SELECT {every} FROM ", self.relation(depth - 1, outer)) for _ in range(2)]
                return node("relation", "(", sides[0], f" x {self.pick(SET_OPERATIONS)} ", sides[1], " y)")
            case 3:
                order = ", ".join(self.chance.sample(NAMES, len(NAMES)))
                limit = f" x ORDER BY {order} LIMIT {self.pick([1, 5])} OFFSET {self.pick([0, 2])})"
                return node("relation", f"(SELECT {every} FROM ", self.relation(depth - 1, outer), limit)
            case 4:
                key = self.pick(NAMES)
                outputs = ", ".join(name if name == key else f"{self.pick('xy')}.{name}" for name in NAMES)
                sides = [self.relation(depth - 1, []) for _ in range(2)]
                join = f" x {self.pick(JOINS)} "
                return node("relation", f"(SELECT {outputs} FROM ", sides[0], join, sides[1], f" y USING ({key}))")
            case _:
                source, scope = self.source(depth - 1, outer)
                own = scope[len(outer) :]
                outputs = ", ".join(f"{self.pick(own)}.{name}" for name in NAMES)
                select = self.pick(["(SELECT ", "(SELECT DISTINCT "])
                return node("relation", select, outputs, source, self.where(scope, 1), ")")

    def column(self, kind: str, scope: list[str]) -> Node:
        return node(kind, f"{self.pick(scope + scope[-1:])}.{self.pick(COLUMNS[kind])}")

    def expression(self, kind: str, scope: list[str], depth: int, may_nest: bool = True) -> Node:
        if depth == 0 or (kind != "truth" and self.chance.random() < 0.3):
            is_column = self.chance.random() < 0.75
            return self.column(kind, scope) if is_column else node(kind, self.pick(LITERALS[kind]))
        if may_nest and self.chance.random() < (0.3 if kind == "truth" else 0.1):
            return self.subquery(kind, scope, depth)
        x = self.pick(list(COLUMNS))

        def fill(hole: str) -> Node | str:
            if hole in CHOICES:
                return self.pick(CHOICES[hole])
            if hole == "literal":
                return self.pick(LITERALS[x])
            other = {"x": x, "same": kind, "number": self.pick(["integer", "decimal", "float"])}.get(hole, hole)
            return self.expression(other, scope, depth - 1, may_nest)

        form = self.pick(FORMS[kind] * 2 + ANY_KIND)
        if kind == "truth" and depth == 1 and self.chance.random() < 0.03:
            for _ in range(6):
                form = self.pick(COPYING).replace("@", form)
        pieces = re.split(r"\{(\w+)\}", form)
        return node(kind, *(fill(piece) if index % 2 else piece for index, piece in enumerate(pieces)))

    def subquery(self, kind: str, outer: list[str], depth: int) -> Node:
        is_correlated = self.chance.random() < 0.8
        source, scope = self.source(self.pick([0, 0, 1]), outer if is_correlated else [])
        link = self.link(scope[-1], self.pick(outer), ["=", "=", "=", "<", "<>"])
        condition = self.expression("truth", scope, depth - 1)
        conditions = self.pick([(link,), (link,), (link, " AND ", condition)]) if is_correlated else (condition,)
        rows = node("rows", source, " WHERE ", node("truth", "(", *conditions, ")"))

        is_scalar = kind != "truth"
        x = kind if is_scalar else self.pick(list(COLUMNS))
        column = self.column(x, scope[-1:])
        total = self.aggregate(x, scope)
        offset = self.pick([0, 1])
        shapes = [
            (total, rows),
            (total, rows, " HAVING count(*) < 2"),
            (column, rows, f" ORDER BY 1 {self.pick(['', 'DESC'])} LIMIT {1 if is_scalar else 2} OFFSET {offset}"),
        ]
        if not is_scalar:
            group = self.column(self.pick(list(COLUMNS)), scope[-1:])
            shapes += [(column, rows)] * 4
            shapes += [(total, rows, f" GROUP BY {group}"), (total, rows, f" GROUP BY ROLLUP ({group})")]
        inner = node("subquery", "(SELECT ", *self.pick(shapes), ")")
        if is_scalar:
            return node(kind, inner, "")
        negation = self.pick(CHOICES["not"])
        quantified = f" {self.pick(CHOICES['compare'])} {self.pick(['ANY', 'ALL'])} "
        operand = self.expression(x, outer, 0)
        test = self.pick([(f"{negation} EXISTS ",), (operand, f" {negation} IN "), (operand, quantified)])
        return node(kind, "(", *test, inner, ")")
