"""Generates functions with nested control flow, and records what they do when they run."""

import ast
import random

NAMES = "abcd"


class Generator:
    """Writes the source of `f(a, b, c, d, t, v)`, where `t` is a `Trace` and `v` is a list."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def function(self):
        body = self.block(self.random.randint(1, 4), False)
        return "\n".join(["def f(a, b, c, d, t, v):", *body])

    def fill(self, template, depth):
        """Replace each E by an expression, and each N by a name."""
        parts = {"E": lambda: self.expression(depth), "N": lambda: self.random.choice(NAMES)}
        return "".join(parts[each]() if each in parts else each for each in template)

    def expression(self, depth):
        if depth <= 0 or self.random.random() < 0.3:
            return self.fill(self.random.choice(["N", "N", "t()", "t()", "v[1]", "(N - 1)"]), 0)
        forms = """E and E;E or E;E and E;E or E;not E;E if E else E;E < E;E < E <= E;E + E;-E
            E * 2 + E;t(E, k=E);t(*(E, E));E in (1, 2);E not in {0, 3};v[E % 3];1 if E else 2
            t(E, 3);(lambda x, y=E: x or y + N)(E);len(v[E:2]);len(f'{N or t()!r:>{N % 3}} ')"""
        form = self.random.choice([*forms.replace("\n", ";").split(";"), None])
        if form is None:
            return f"({self.expression(depth - 1)} is {self.random.choice(['', 'not '])}None)"
        return f"({self.fill(form.strip(), depth - 1)})"

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth, in_loop)
        if self.random.random() < 0.3:
            jumps = ["return", "return E", "return N", "raise Warning(E)"]
            jumps += ["break", "continue"] * 4 if in_loop else []
            lines.append(self.fill(self.random.choice(jumps), 2))
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        if depth <= 0 or self.random.random() < 0.4:
            forms = """N = E;N += E;t(E);a, b = b, a;c, d, a = E, E, E;N = v[0] = E;v[E % 3] -= E
                t.x += E;assert E;assert E, E;a, (b, c) = E, v[:2];v[0], N = E, E;v[:1] = [E]
                pass"""
            return [self.fill(self.random.choice(forms.replace("\n", ";").split(";")).strip(), 2)]
        heads = ["if E:"] * 4 + ["for N in range(E % 3):", "while t() and E:", "while t(E):"]
        head = self.random.choice([*heads, "while True:"])
        is_loop = not head.startswith("if")
        lines = [self.fill(head, 2), *self.block(depth - 1, in_loop or is_loop)]
        if head == "while True:":  # A call of the trace ends the loop sooner or later.
            lines.insert(1, self.random.choice(["    t()", "    if t(): break"]))
        while not is_loop and self.random.random() < 0.25:
            lines += [self.fill("elif E:", 2), *self.block(depth - 1, in_loop)]
        if self.random.random() < 0.35:
            lines += ["else:", *self.block(depth - 1, in_loop)]
        return lines


class Trace:
    """Records its calls, returns arbitrary small numbers, and stops a run that is too long."""

    def __init__(self, seed):
        self.random, self.calls, self.x = random.Random(seed), [], 0

    def __call__(self, *args, **kwargs):
        self.calls.append((args, kwargs))
        if len(self.calls) > 40:
            raise TimeoutError
        return self.random.randrange(3)


def behaviour(function, seed):
    """Return all that can be observed of one run of a generated function."""
    trace, items = Trace(seed), [0, 1, 2]
    try:
        result = function(*(trace.random.randrange(3) for _ in NAMES), trace, items)
    except (AssertionError, Warning, TimeoutError) as error:
        result = error
    return repr((result, trace.calls, trace.x, items))


def without_positions(tree):
    """Give all nodes one position, as `ast.fix_missing_locations` does in a generated tree."""
    for node in ast.walk(tree):
        for name in node._attributes:
            vars(node).pop(name, None)
    return ast.fix_missing_locations(tree)
