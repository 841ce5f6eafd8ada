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
    "if({truth}, {same}, {same})",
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
# What DataFusion lacks, and we add.
ADDED = {
    "integer": [
        "{part}({time})",
        "date_diff('{unit}', {time}, {time})",
        "date_sub('{unit}', {time}, {time})",
        "sign({number})",
        "mod({integer}, 3)",
        "({integer} // 2)",
        "unicode({text})",
        "len(string_split({text}, 'e'))",
        "len(regexp_extract_all({text}, '[a-e]+'))",
        "damerau_levenshtein(left({text}, 1) || 'ab', 'ba')",
        "list_count([{x}, {x}])",
        "list_unique([{x}, {x}, {x}])",
        "len(list_filter([{integer}, 2], lambda v: v > {integer}))",
        "CAST(('{\"k\": [0, ' || {integer} || ']}') ->> '$.k[1]' AS BIGINT)",
    ],
    "float": ["(1 + {decimal} ^ 2 * 3)", "({integer} ** 2)", "list_median([{integer}, {integer}, 1])"],
    "text": [
        "{hash}({text})",
        "regexp_extract({text}, '(\\w+) (\\w)', 2)",
        "({text} || 'xyz')[2:-2]",
        "strftime({time}, '%d.%m. %j %H:%M:%S.%f %a')",
        "dayname({time})",
        "monthname({time})",
        "printf('%05d|%-4s|', {integer}, left(md5({text}), 2))",
        "format('{:,} {}', {integer}, {text})",
        "CAST(CAST(md5({text}) AS UUID) AS TEXT)",
    ],
    "time": [
        "last_day({time})",
        "date_add(CAST({time} AS TIMESTAMP(6)), INTERVAL '-1' HOUR * length({text}))",
        "(CAST({time} AS TIMESTAMP(6)) - INTERVAL (length({text})) MINUTE)",
        "time_bucket(INTERVAL '{width}', {time})",
        "strptime(strftime({time}, '2024 %m/%d %H'), '%Y %m/%d %H')",
    ],
    "truth": ["regexp_matches({text}, '^a')", "regexp_full_match({text}, 'a|ab')", "isfinite({float})"],
}
CHOICES = {
    "compare": ["=", "=", "<>", "<", "<=", ">", ">="],
    "not": ["", "NOT"],
    "part": ["year", "quarter", "month", "week", "yearweek", "day", "dayofweek", "isodow", "dayofyear", "decade"],
    "unit": ["year", "quarter", "month", "week", "day", "hour", "second"],
    "hash": ["md5", "sha1", "sha256", "hex", "url_encode"],
    "width": ["7 days", "3 months", "2 days"],
}
# The tables' other columns, under the names of those in `NAMES`.
OTHER_COLUMNS = [
    ["CAST(u AS INT)", "coalesce(place['x'], items[1])", "short", "f", "place['label']", "b", "day", "ts"],
    [
        "tiny",
        "CAST(huge % 7 AS BIGINT)",
        "wide",
        "CAST(single AS DOUBLE)",
        "tag",
        "clock > TIME '12:00:00'",
        "day",
        "stamp",
    ],
    [
        "i",
        "pairs['k']",
        "d",
        "f",
        "s",
        "raw IS NULL OR items IS NOT NULL AND n = ANY (items)",
        "CAST(stamp AS DATE)",
        "ts",
    ],
]
# Forms that the planner writes out with `@` twice, unless they are nested deeply.
COPYING = [
    "(@ {not} BETWEEN {truth} AND {truth})",
    "coalesce(nullif(@, {truth}), {truth})",
    "CASE WHEN @ THEN {truth} END",
]
# Aggregates of `@` that give one of its values, whatever the ties, and others by the kind that they take and give.
PICKING = ["arg_max(@, @)", "min_by(@, @)", "quantile_disc(@, 0.3)", "percentile_disc(0.6) WITHIN GROUP (ORDER BY @)"]
ADDED_AGGREGATES = {
    "integer": ["count_if(@ > 1)", "arg_max(@, -(@ + 0.5))", "bit_xor(DISTINCT @)"],
    "float": ["entropy(CAST(@ > 0 AS INT))"],
    "text": ["group_concat(DISTINCT @ ORDER BY @)"],
}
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
        if self.chance.random() < 0.05:
            # A division that only the filter keeps from failing.
            divisor = self.column("integer", scope)
            terms = [self.column("integer", scope) for _ in range(2)]
            outputs = [divisor, node("quotient", f"{terms[0]} / {divisor} + {terms[1]}")]
            where = node("guard", where, " AND " if where.parts else " WHERE ", f"{divisor} <> 0")
        if self.chance.random() < 0.2:
            outputs.append(self.window(scope))
        named = [node("output", output, f" AS c{index}") for index, output in enumerate(outputs)]
        # A list may repeat a value, leave it unnamed, and use an alias of its own.
        extras = [node("output", outputs[0]), node("output", "c0 IS NULL"), node("output", "c1 AS c1_again")]
        named += self.pick([[], [], [], [extras[0]] * 2, extras])
        first = self.pick(["", "", "", " ORDER BY ALL DESC OFFSET 1 ROW FETCH FIRST 4 ROWS ONLY"])
        select = self.pick(["SELECT ", "SELECT ", "SELECT DISTINCT "])
        # The last digit of a variance depends on the order of its rows, and so do the distinct values.
        if "var_pop" in str(outputs[-1]):
            select = "SELECT "
        return node("query", select, joined(named), source, where, first)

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
        if self.chance.random() < 0.25:
            totals.append(self.correlation(scope))
        named = [node("output", output, f" AS c{index}") for index, output in enumerate(keys + totals)]
        grouping = self.pick(["{}", "{}", "ROLLUP ({})", "CUBE ({})"]).format(", ".join(map(str, keys)))
        return node("query", "SELECT ", joined(named), source, where, f" GROUP BY {grouping}" if keys else "")

    def correlation(self, scope: list[str]) -> Node:
        """Of large values that are close together. Where one side is constant, DuckDB's is NaN and ours is null."""
        [x, y] = [self.column(self.pick(["integer", "decimal"]), scope) for _ in range(2)]
        only = self.pick(["", f" FILTER (WHERE {self.column('truth', scope)})"])
        return node("correlation", f"nullif(corr({x} % 5 + 1e5, {y} % 3){only}, CAST('NaN' AS DOUBLE))")

    def aggregate(self, kind: str, scope: list[str]) -> Node:
        column = self.column(kind, scope[-1:])
        names = ["min(", "max("]
        if kind in ("integer", "decimal"):
            names += ["sum(", "sum(DISTINCT "]
        if kind == "integer" and self.chance.random() < 0.5:
            names = ["count(", "count(DISTINCT "]
            column = self.column(self.pick(list(COLUMNS)), scope[-1:])
        call = node("call", self.pick(names), column, ")")
        if self.chance.random() < 0.15:
            column = self.column(kind, scope[-1:])
            call = node("call", self.pick(ADDED_AGGREGATES.get(kind, []) + PICKING).replace("@", str(column)))
        condition = node("filter", " FILTER (WHERE ", self.expression("truth", scope[-1:], 1, False), ")")
        return node("aggregate", call, condition if self.chance.random() < 0.2 else "")

    def window(self, scope: list[str]) -> Node:
        [key, order] = [self.column(self.pick(list(COLUMNS)), scope) for _ in range(2)]
        kind = self.pick(["integer", "decimal", "float"])
        # DuckDB refuses the variance of a NaN.
        names = ["sum", "avg", "min", "max", "count", *(["var_pop"] if kind == "decimal" else [])]
        call = f"{self.pick(names)}({self.column(kind, scope)})"
        call, frame = self.pick([(call, self.pick(FRAMES)), ("rank()", ""), ("dense_rank()", "")])
        partition = self.pick(["", f"PARTITION BY {key}"])
        if "rank" not in call and self.chance.random() < 0.5:
            only = self.pick(["", "", "", f" FILTER (WHERE {self.column('truth', scope)})"])
            return node("window", f"{call}{only} OVER (PARTITION BY {self.pick([key, f'{key}, {order}'])})")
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
        match self.chance.randrange(15) if depth else self.pick([0] * 4 + [1]):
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
            case 5:
                return self.reshaped(depth)
            case 6 | 7:
                return self.keyed(depth)
            case 8:
                return self.repetitive(depth)
            case 9 | 10:
                return self.many_joined()
            case 11:
                return self.top_ranked(depth)
            case 12:
                return self.read_twice(depth)
            case _:
                source, scope = self.source(depth - 1, outer)
                own = scope[len(outer) :]
                outputs = ", ".join(f"{self.pick(own)}.{name}" for name in NAMES)
                select = self.pick(["(SELECT ", "(SELECT DISTINCT "])
                return node("relation", select, outputs, source, self.where(scope, 1), ")")

    def keyed(self, depth: int) -> Node:
        """A relation that has a unique key, or that had one before its rows were repeated."""
        rows = node("rows", " FROM ", self.relation(depth - 1, []), " x")
        [key, other] = self.chance.sample(NAMES, 2)

        def outputs(keys: dict[str, str], table: str) -> str:
            return ", ".join(keys.get(name, f"max({table}.{name}) AS {name}") for name in NAMES)

        groups = node("relation", f"(SELECT {outputs({key: f'x.{key}'}, 'x')}", rows, f" GROUP BY x.{key})")
        match self.chance.randrange(4):
            case 0:
                kept = ", ".join("unnest([i, 1, 1]) AS i" if name == "i" else name for name in NAMES)
                return node("relation", f"(SELECT {kept} FROM ", groups, " x)")
            case 1:
                kept = outputs({key: f"x.{key}", other: f"y.{other}"}, "y")
                on = f" y ON x.{key} = y.{key} GROUP BY x.{key}, y.{other})"
                return node("relation", f"(SELECT {kept} FROM ", groups, " x JOIN ", self.relation(0, []), on)
            case _:
                return groups

    def many_joined(self) -> Node:
        """Inner joins, which can be put in another order. Most of a long chain has one row."""
        count = self.pick([3, 3, 4, 4, 5, 13])
        aliases = [next(self.aliases) for _ in range(count)]
        single = f"(SELECT {', '.join(f'min({name}) AS {name}' for name in NAMES)} FROM parts)"
        relations = [self.relation(0, []) if index < 4 else node("relation", single) for index in range(count)]
        self.chance.shuffle(relations)
        joins: list[Node | str] = [relations[0], f" {aliases[0]}"]
        for index, alias in enumerate(aliases[1:], 1):
            keys = self.chance.sample(NAMES, self.pick([1, 1, 1, 1, 2]))
            equal = " AND ".join(f"{self.pick(aliases[:index])}.{key} = {alias}.{key}" for key in keys)
            condition = self.expression("truth", [self.pick(aliases[:index]), alias], 1, False)
            on = node("truth", f"({equal})", *self.pick([(), (), (), (" AND ", condition)]))
            joins += [" JOIN ", relations[index], f" {alias} ON ", on]
        outputs = ", ".join(f"{self.pick(aliases)}.{name}" for name in NAMES)
        return node("relation", f"(SELECT {outputs} FROM ", *joins, ")")

    def top_ranked(self, depth: int) -> Node:
        """The first rows of each partition. Rows are numbered by all their columns, so ties are alike."""
        [key, *order] = self.chance.sample(NAMES, len(NAMES))
        call, order = self.pick([("row_number", [*order, key]), ("rank", order[:1]), ("rank", order[:2])])
        directions = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]
        keys = ", ".join(f"x.{name} {self.pick(directions)}" for name in order)
        window = f"{call}() OVER ({self.pick(['', f'PARTITION BY x.{key}'])} ORDER BY {keys})"
        test = f" x QUALIFY {window} {self.pick(['=', '<', '<='])} {self.pick([1, 2, 3])})"
        return node("relation", f"(SELECT {', '.join(NAMES)} FROM ", self.relation(depth - 1, []), test)

    def read_twice(self, depth: int) -> Node:
        """A `WITH` of groups, beside itself."""
        name = next(self.aliases)
        [key, other] = self.chance.sample(NAMES, 2)
        outputs = ", ".join(each if each == key else f"max({each}) AS {each}" for each in NAMES)
        uses = [
            f"SELECT * FROM {name} UNION ALL SELECT * FROM {name}",
            f"SELECT * FROM {name} WHERE {key} = (SELECT max({key}) FROM {name})",
            f"SELECT DISTINCT x.* FROM {name} x {self.pick(JOINS)} {name} y ON x.{other} = y.{other}",
            f"SELECT * FROM {name} EXCEPT ALL SELECT * FROM {name} WHERE {other} IS NULL",
        ]
        rows = self.relation(depth - 1, [])
        return node(
            "relation", f"(WITH {name} AS (SELECT {outputs} FROM ", rows, f" x GROUP BY {key}) {self.pick(uses)})"
        )

    def repetitive(self, depth: int) -> Node:
        """A set operation on one or two columns, whose rows therefore repeat."""
        kept = self.chance.sample(NAMES, self.pick([1, 2]))
        sides = [node("rows", f"SELECT {', '.join(kept)} FROM ", self.relation(depth - 1, [])) for _ in range(2)]
        outputs = ", ".join(f"{'x' if name in kept else 'y'}.{name}" for name in NAMES)
        operation = (sides[0], f" l {self.pick(SET_OPERATIONS)} ", sides[1], " r")
        return node("relation", f"(SELECT {outputs} FROM (", *operation, ") x CROSS JOIN one y)")

    def reshaped(self, depth: int) -> Node:
        """A `PIVOT`, an `UNPIVOT` or an `ASOF JOIN` with the columns of `NAMES`."""
        others = ", ".join(NAMES[2:])
        rows = node("rows", f"(SELECT CAST(i AS BIGINT) AS i, n, {others} FROM ", self.relation(depth - 1, []), " x)")
        match self.chance.randrange(4):
            case 0:
                pivot = f" PIVOT ({self.pick(['max', 'count'])}(n) FOR i IN (1 AS i, 2 AS n)))"
                return node("relation", f"(SELECT i, n, {others} FROM ", rows, pivot)
            case 1:
                unpivot = f" UNPIVOT {self.pick(['', 'INCLUDE NULLS'])} (v FOR k IN (i, n)))"
                return node("relation", f"(SELECT v AS i, CAST(ascii(k) AS BIGINT) AS n, {others} FROM ", rows, unpivot)
            case _:
                key, time = self.chance.sample([name for name in NAMES if name != "b"], 2)
                # Of right rows that tie, either may be taken.
                outputs = ", ".join(f"{'y' if name in (key, time) else 'x'}.{name}" for name in NAMES)
                join = f" x ASOF {self.pick(['', 'LEFT'])} JOIN "
                on = f" y ON x.{key} = y.{key} AND x.{time} {self.pick(['<', '<=', '>', '>='])} y.{time})"
                return node("relation", f"(SELECT {outputs} FROM ", rows, join, self.relation(depth - 1, []), on)

    def column(self, kind: str, scope: list[str]) -> Node:
        name = self.pick(COLUMNS[kind])
        is_in_capitals = self.chance.random() < 0.01
        return node(kind, self.pick(scope + scope[-1:]) + (f'."{name.upper()}"' if is_in_capitals else f".{name}"))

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

        is_added = kind in ADDED and self.chance.random() < 0.2
        form = self.pick(ADDED[kind] if is_added else FORMS[kind] * 2 + ANY_KIND)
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
        # Beside a sum of 38 digits, DuckDB rounds a decimal that has more places.
        if kind == "decimal":
            return node(kind, "CAST(", inner, " AS DECIMAL(20, 3))")
        if is_scalar:
            return node(kind, inner, "")
        negation = self.pick(CHOICES["not"])
        quantified = f" {self.pick(CHOICES['compare'])} {self.pick(['ANY', 'ALL'])} "
        operand = self.expression(x, outer, 0)
        test = self.pick([(f"{negation} EXISTS ",), (operand, f" {negation} IN "), (operand, quantified)])
        return node(kind, "(", *test, inner, ")")
