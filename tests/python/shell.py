"""Types into `enclave-query sql` on a terminal. The current folder has the table `people`."""

import os
import pty
import select
import sys
from pathlib import Path

UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"
PROMPT = "sql> "


class Shell:
    def __init__(self) -> None:
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            os.execve(sys.argv[1], [sys.argv[1], "sql"], {**os.environ, "TERM": "xterm"})
        self.unread = b""
        self.type("", PROMPT)

    def type(self, keys: str, *expected: str) -> None:
        os.write(self.terminal, keys.encode())
        for text in map(str.encode, expected):
            while text not in self.unread:
                assert select.select([self.terminal], [], [], 60)[0], f"no {text!r} in {self.unread!r}"
                self.unread += os.read(self.terminal, 4096)
            self.unread = self.unread.partition(text)[2]

    def leave(self, keys: str) -> None:
        self.type(keys)
        assert os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]) == 0


shell = Shell()
shell.type("\\d\r", "| local | people |", PROMPT)
shell.type("\\d people\r", "| salary | Decimal128(12, 2) |", PROMPT)
shell.type("CREATE VIEW north AS SELECT * FROM people WHERE region = 'north';\r", "done in ", PROMPT)
shell.type("SELECT nmae FROM people;\r", "error: ", "nmae", PROMPT)

# Tab completes a column, and a null is not empty text.
shell.type("SELECT sal\t AS pay, '' AS note FROM people WHERE id = 4;\r", "| NULL | ''", PROMPT)

# Ctrl-C drops what was typed.
shell.type("SELECT 'never ended\r", "...> ")
shell.type(CTRL_C, PROMPT)

# Ctrl-C cancels a query, and the session keeps its view.
endless = "SELECT max(a * b % 7) FROM unnest(range(1000000)) x(a), unnest(range(1000000)) y(b);"
shell.type(f"SELECT 6 * 7 AS n; {endless}\r", "| 42 |", "1 row in ")
shell.type(CTRL_C, "cancelled", PROMPT)
shell.type("SELECT max(name) AS last FROM north;\r", "| O'Brien |", PROMPT)

shell.type("SELECT sum(id) * 111 AS n\r", "...> ")
shell.type("FROM people;\r", "| 1110 |", "1 row in ", PROMPT)
shell.leave(CTRL_D)

# Both lines come back as one entry, in a later shell.
shell = Shell()
shell.type(UP + "\r", "| 1110 |", PROMPT)
shell.leave("\\q\r")
assert Path(".sql_history").stat().st_mode & 0o777 == 0o600
