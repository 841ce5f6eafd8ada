"""Statements at and past each limit, and shapes that could make planning explode. Each must be answered rightly or
refused by name, in bounded time and memory."""

import time
from collections.abc import Callable

from engines import Enclave

SETTINGS = ["memory=134217728"]

# One row, whose `x` is 1 and which the planner cannot take for a constant.
ONE = "(SELECT CAST(n - n + 1 AS BIGINT) AS x FROM one)"


def nested(form: str, innermost: str = "x") -> Callable[[int], str]:
    def expression(levels: int) -> str:
        return innermost if levels == 0 else form.replace("@", expression(levels - 1))

    return lambda levels: f"SELECT {expression(levels)} FROM {ONE} t"


def chained(step: str) -> Callable[[int], str]:
    def statement(steps: int) -> str:
        queries = "".join(f", w{index + 1} AS ({step.replace('@', f'w{index}')})" for index in range(steps))
        return f"WITH w0 AS {ONE}{queries} SELECT x FROM w{steps} WHERE x > 0"

    return statement


def repeated(start: str, step: str, end: str = "") -> Callable[[int], str]:
    return lambda count: start + "".join(step.replace("@", str(index)) for index in range(count)) + end


def aliased(step: str) -> Callable[[int], str]:
    def statement(steps: int) -> str:
        items = "".join(f", {step.replace('@', f'a{index}')} AS a{index + 1}" for index in range(steps))
        return f"SELECT a{steps} FROM (SELECT x AS a0{items} FROM {ONE} t) u"

    return statement


def pivoted(values: int) -> str:
    return f'SELECT "7" FROM (PIVOT (SELECT value FROM range({values})) ON value)'


def joined(tables: int) -> str:
    joins = (f" JOIN one t{index + 1} ON t{index + 1}.n = t{index}.n" for index in range(tables))
    return "SELECT count(*) FROM one t0" + "".join(joins)


# Each shape, its answers by size, a size that is past a limit, and a part of that refusal.
SHAPES = [
    (nested("(@)"), {64: 1}, 65, "levels of nesting"),
    (nested("nullif(coalesce(@, 1), 7)"), {32: 1}, 33, "levels of nesting"),
    (nested("nvl(@, 2)"), {64: 1}, 65, "levels of nesting"),
    (nested("coalesce(nullif(x, 1), @)"), {63: 1}, 64, "levels of nesting"),
    (nested("coalesce(@, 1 / x)"), {8: 1}, 9, "calls of coalesce"),
    (nested("(@ BETWEEN 0 AND 5)::int"), {26: 1, 64: 1}, 65, "levels of nesting"),
    (nested("(@ IN (1, 2))::int"), {63: 1}, 65, "levels of nesting"),
    (nested("(@ IS DISTINCT FROM 0)::int"), {64: 1}, 65, "levels of nesting"),
    (nested("(CASE WHEN @ THEN x > 0 ELSE x < 0 END)", "x = 1"), {64: "true"}, 65, "levels of nesting"),
    (nested("(@ = ANY ([true, x < 0]))", "(x = 1)"), {3: "true"}, 4, "ANYs and ALLs"),
    (nested("CAST(@ AS BIGINT)"), {12: 1}, 13, "casts and the like"),
    (nested("(SELECT @)"), {12: 1}, 65, "levels of nesting"),
    (nested("if(x > 0, @, 0)"), {64: 1}, 65, "levels of nesting"),
    (nested("div(@, 1)"), {6: 1}, 30, "of copies"),
    (nested("list_transform([x], x -> @)[1]"), {6: 1}, 7, "lambdas"),
    (nested("list_transform(@, y -> y)", "[x]"), {6: "[1]"}, 7, "lambdas"),
    (aliased("@ + 1"), {190: 191}, 210, "of copies"),
    (aliased("@ + @"), {8: 2**8}, 30, "of copies"),
    (aliased("abs(@)"), {60: 1}, 70, "levels of nesting"),
    (aliased("@" + " ^ 0" * 90), {1: 1}, 3, "of copies"),
    (repeated("SELECT x", " ** 1", f" = 1 FROM {ONE} t"), {100: "true"}, 101, "uses of **"),
    (repeated("SELECT named_struct('a', 1)", ".'a'"), {1: 1}, 1001, "operators in a chain"),
    (repeated(f"SELECT ('{'a' * 100_000}', 1) IN (('', 0)", ", ('', @)", ")"), {10: "false"}, 400, "of copies"),
    (chained("SELECT *, *, *, * FROM @"), {3: 1}, 12, "of copies"),
    (repeated(f"SELECT x FROM {ONE} t WHERE (x, x) IN ((1, 1)", ", (@, 0)", ")"), {20_000: 1}, 200_000, "bytes"),
    (pivoted, {1000: 1}, 1001, "1000 columns"),
    (chained("SELECT x + x AS x FROM @"), {60: 2**60}, 400, "over the limit"),
    (chained("SELECT x + x AS x FROM @ GROUP BY x + x"), {40: 2**40}, 400, "over the limit"),
    (chained("SELECT (x > 0)::int AS x FROM @"), {60: 1}, 400, "over the limit"),
    (chained("SELECT coalesce(x, 0) AS x FROM @"), {60: 1}, 400, "over the limit"),
    (chained("SELECT max(a.x) AS x FROM @ a, @ b"), {6: 1}, 30, "WITH queries written out"),
    (repeated("SELECT x", " + 1", f" FROM {ONE} t"), {990: 991}, 1001, "operators in a chain"),
    (repeated(f"SELECT x FROM {ONE} t WHERE x = 1", " OR x = @"), {990: 1}, 1001, "operators in a chain"),
    (repeated(f"SELECT x FROM {ONE} t WHERE x IN (1", ", @", ")"), {20_000: 1}, 200_000, "bytes"),
    (joined, {130: 1}, 500, "SELECTs and tables"),
    (repeated("SELECT count(*) FROM (SELECT n FROM one", " UNION ALL SELECT @", ")"), {250: 251}, 501, "SELECTs and"),
]


def check(enclave: Enclave) -> int:
    """Returns an exit status."""
    faults = 0
    for shape, answers, past, refusal in SHAPES:
        for size, expected in [*answers.items(), (past, None)]:
            start = time.monotonic()
            answer = enclave.run(shape(size))
            is_refused = not answer.is_bug and refusal in (answer.error or "")
            is_right = is_refused if expected is None else answer.rows == [[str(expected)]]
            faults += not is_right
            outcome = "ok" if is_right else f"WRONG: {answer.error or answer.rows}"
            print(f"{time.monotonic() - start:6.2f} s {size:7} {shape(1)[-90:]}: {outcome:.300}", flush=True)
    enclave.close()
    return min(faults, 1)
