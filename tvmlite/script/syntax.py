"""Text to syntax tree. The grammar does the parsing; the tree is made of Python's `ast` classes."""

from __future__ import annotations

import ast
import itertools
import keyword as keywords
import re
import string
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any, TypeVar

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args
from lark.indenter import DedentError, Indenter

from tvmlite import limits
from tvmlite.error import DiagnosticError

A = TypeVar("A", bound=ast.AST)

_BINARY = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "**": ast.Pow,
    "<<": ast.LShift, ">>": ast.RShift, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor,
}  # fmt: skip
_UNARY = {"+": ast.UAdd, "-": ast.USub, "~": ast.Invert, "not": ast.Not}
_RELATIONS = {
    "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq,
    "in": ast.In, "not in": ast.NotIn, "is": ast.Is, "is not": ast.IsNot,
}  # fmt: skip
_ROUGH_TOKEN = re.compile(r"\w+|\S")  # counted far faster than the lexer could
_TOKEN_NAMES = {
    "_NEWLINE": "end of line",
    "_INDENT": "indent",
    "_DEDENT": "end of the indented lines",
    "$END": "end of the text",
}


@dataclass(frozen=True)
class Source:
    text: str
    filename: str = "<str>"
    first_line: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", self.text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))

    @cached_property
    def lines(self) -> list[str]:
        return self.text.rstrip("\n").split("\n")

    def error(self, message: str, line: int, column: int) -> DiagnosticError:
        lines = self.lines
        if line > len(lines):
            line, column = len(lines), len(lines[-1])
        return DiagnosticError(message, self.filename, self.first_line + line - 1, column + 1, lines[line - 1])

    def line_of(self, node: ast.AST) -> int:
        return self.first_line + getattr(node, "lineno", 1) - 1

    def error_at(self, node: ast.AST, message: str) -> DiagnosticError:
        return self.error(message, getattr(node, "lineno", 1), getattr(node, "col_offset", 0))


class _BadSyntaxError(Exception):
    def __init__(self, message: str, place: Token | ast.AST) -> None:
        self.message, self.place = message, place


def parse_file(source: Source) -> list[ast.stmt]:
    """The statements of a file whose definitions are TVMScript, while the code around them may be any Python."""
    try:
        return parse(source)
    except DiagnosticError:
        if (nodes := _as_python(source)) is None:
            raise
    for n, node in enumerate(nodes):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and any(map(_makes_ir, node.decorator_list)):
            first = node.decorator_list[0].lineno
            part = Source("\n".join(source.lines[first - 1 : node.end_lineno]), source.filename, first)
            nodes[n] = ast.increment_lineno(parse(part)[0], first - 1)
    return nodes


def _as_python(source: Source) -> list[ast.stmt] | None:
    if len(source.text) > limits.PYTHON_FILE_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _makes_ir(decorator: ast.expr) -> bool:
    words = {getattr(part, field, None) for part in ast.walk(decorator) for field in ("id", "attr")}
    return not words.isdisjoint(["prim_func", "ir_module", "macro", "inline"])


def parse(source: Source) -> list[ast.stmt]:
    if len(source.text) > limits.SOURCE_CHARACTERS:
        raise source.error(f"the text is longer than the limit of {limits.SOURCE_CHARACTERS:,} characters", 1, 0)
    for extra in itertools.islice(_ROUGH_TOKEN.finditer(source.text), limits.SOURCE_TOKENS, None):
        last = source.text.count("\n", 0, extra.start()) + 1
        raise source.error(f"this is past the limit of {limits.SOURCE_TOKENS:,} tokens", last, 0)
    token: Token | ast.AST
    try:
        return list(_run(source.text, "file"))
    except UnexpectedCharacters as error:
        name = f" ({unicodedata.name(error.char, '').lower()})".removesuffix(" ()") * (not error.char.isascii())
        problem = "this string is never closed" if error.char in "'\"" else f"unexpected character {error.char!r}{name}"
        raise source.error(problem, error.line - 1, error.column - 1) from None
    except UnexpectedToken as error:
        message, token = f"unexpected {_TOKEN_NAMES.get(error.token.type) or repr(error.token.value[:40])}", error.token
        if error.expected == {"_INDENT"}:
            message += "; the line after a colon must be indented"
        elif "COLON" in error.expected and error.token.type == "_NEWLINE":
            message += "; is a colon missing?"
    except _BadSyntaxError as error:
        message, token = error.message, error.place
    if isinstance(token, ast.AST):
        raise source.error_at(token, message)
    at_next_line = token.type in ("_INDENT", "_DEDENT")
    line, column = (token.end_line, token.end_column) if at_next_line else (token.line, token.column)
    raise source.error(message, max(1, (line or 1) - 1), (column or 1) - 1)


def _run(text: str, start: str) -> Any:
    return _parser().parse(f"\n{text}\n", start=start)


@cache
def _parser() -> Lark:
    grammar = resources.files("tvmlite.grammar").joinpath("tvmscript.lark").read_text(encoding="utf-8")
    starts = ["file", "lone_expression"]
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_Layout(), start=starts, transformer=_ToAst())


class _Layout(Indenter):
    NL_type, INDENT_type, DEDENT_type, tab_len = "_NEWLINE", "_INDENT", "_DEDENT", 8
    OPEN_PAREN_types = ["OPEN_ROUND", "OPEN_SQUARE", "OPEN_CURLY"]  # noqa: RUF012
    CLOSE_PAREN_types = ["RPAR", "RSQB", "RBRACE"]  # noqa: RUF012
    widths: Sequence[int] = (0,)  # in characters, of each level of indentation

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return Indenter.process(layout := _Layout(), layout.checked(stream))  # type: ignore[no-any-return,no-untyped-call]

    def checked(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        line_length, elifs = 0, dict[int, int]()
        for token in stream:
            line_length = 0 if token.type == "_NEWLINE" and not opened else line_length + 1
            if line_length == 1:
                level = len(self.indent_level)
                elifs[level] = elifs.get(level, 0) + 1 if token.type == "ELIF" else 0
                if elifs[level] > limits.NESTING:
                    raise _BadSyntaxError(f"this is past the limit of {limits.NESTING} branches", token)
            if line_length > limits.LINE_TOKENS:
                raise _BadSyntaxError(f"this is past the limit of {limits.LINE_TOKENS:,} tokens in a line", token)
            if token.type == "NAME" and keywords.iskeyword(token.value):
                raise _BadSyntaxError(f"`{token.value}` is not part of TVMScript", token)
            if token.type in self.OPEN_PAREN_types:
                opened.append(token)
            elif token.type in self.CLOSE_PAREN_types and not (opened and opened.pop()):
                raise _BadSyntaxError(f"this {token.value!r} closes nothing", token)
            if len(opened) > limits.NESTING or len(self.indent_level) > limits.NESTING:
                raise _BadSyntaxError(f"nested deeper than the limit of {limits.NESTING} levels", token)
            yield token
        if opened:
            raise _BadSyntaxError(f"this {opened[-1].value!r} is never closed", opened[-1])

    def handle_NL(self, token: Token) -> Iterator[Token]:  # noqa: N802
        if self.paren_level:
            return
        try:
            yield from super().handle_NL(token)
        except DedentError:
            raise _BadSyntaxError("this line is not aligned with any line above", token.update("_DEDENT")) from None
        # As in Python, the nesting may not depend on how wide a tab is.
        level, width = len(self.indent_level), len(token.rpartition("\n")[2])
        self.widths = [*self.widths, width][:level]
        if self.widths[-1] != width or (level > 1 and self.widths[-2] >= width):
            raise _BadSyntaxError("this line mixes tabs and spaces unlike those above", token.update("_DEDENT"))


def _at(start: Token | ast.AST, node: A) -> A:
    """`node`, placed where `start` is."""
    if isinstance(start, Token):
        node.lineno, node.col_offset = (start.line or 1) - 1, (start.column or 1) - 1  # type: ignore[attr-defined]
        return node
    return ast.copy_location(node, start)


def _identifier(token: Token) -> str:
    if not token.isidentifier():
        raise _BadSyntaxError(f"{token.value[:40]!r} is not a valid name", token)
    return unicodedata.normalize("NFKC", token.value)


def _literal(text: str, token: Token) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (SyntaxError, ValueError) as error:
        raise _BadSyntaxError(f"invalid literal: {getattr(error, 'msg', error)}", token) from None


def _string_parts(token: Token) -> Iterator[ast.expr]:
    quoted = token.lstrip("rRfFuU")
    prefix = token[: -len(quoted)].lower()
    text = _literal("r" * ("r" in prefix) + quoted, token)
    if "f" not in prefix:
        yield _at(token, ast.Constant(text))
        return
    try:
        for literal, field, spec, conversion in string.Formatter().parse(text):
            yield _at(token, ast.Constant(literal))
            if field is not None:
                value = _run(field.strip(), "lone_expression")
                for part in ast.walk(value):
                    _at(token, part)
                if conversion not in (None, "a", "r", "s"):
                    raise ValueError(conversion)
                code = ord(conversion) if conversion else -1
                yield _at(token, ast.FormattedValue(value, code, _at(token, ast.Constant(spec))))
    except (ValueError, UnexpectedToken, UnexpectedCharacters, _BadSyntaxError):
        raise _BadSyntaxError("invalid f-string", token) from None


@v_args(inline=True)
class _ToAst(Transformer[Token, Any]):
    """One method for each rule of the grammar."""

    def file(self, *items: Any) -> list[Any]:
        return list(items)

    decorators = parameters = arguments = suite = entry = file

    def lone_expression(self, value: ast.expr) -> ast.expr:
        return value

    def evaluate(self, value: ast.expr) -> ast.stmt:
        return _at(value, ast.Expr(value))

    def assign(self, *sides: ast.expr) -> ast.stmt:
        return _at(sides[0], ast.Assign([_target(side) for side in sides[:-1]], sides[-1]))

    def update(self, target: Any, sign: Token, value: ast.expr) -> ast.stmt:
        return _at(target, ast.AugAssign(_lone_target(target), _BINARY[sign[:-1]](), value))

    def declare(self, target: Any, annotation: ast.expr, value: ast.expr | None) -> ast.stmt:
        return _at(target, ast.AnnAssign(_lone_target(target), annotation, value, 1))

    def return_stmt(self, keyword: Token, value: ast.expr | None) -> ast.stmt:
        return _at(keyword, ast.Return(value))

    def assert_stmt(self, keyword: Token, test: ast.expr, message: ast.expr | None) -> ast.stmt:
        return _at(keyword, ast.Assert(test, message))

    def pass_stmt(self, keyword: Token) -> ast.stmt:
        return _at(keyword, ast.Pass())

    def jump_stmt(self, keyword: Token) -> ast.stmt:
        return _at(keyword, ast.Break() if keyword == "break" else ast.Continue())

    def import_stmt(self, keyword: Token, *aliases: ast.alias) -> ast.stmt:
        return _at(keyword, ast.Import([*aliases]))

    def import_from(self, keyword: Token, module: str | None, _import: Token, *aliases: Any) -> ast.stmt:
        return _at(keyword, ast.ImportFrom(module, [alias for alias in aliases if isinstance(alias, ast.alias)], 0))

    def dotted(self, *names: Token) -> str:
        return ".".join(map(_identifier, names))

    def relative(self, *parts: Any) -> None:
        return None

    def alias(self, name: str, rename: Token | None) -> ast.alias:
        return ast.alias(str(name), rename and _identifier(rename))

    def function(
        self, decorators: Any, keyword: Token, name: Token, sizes: Any, parameters: Any, returns: Any, body: Any
    ) -> ast.stmt:
        node = ast.FunctionDef(_identifier(name), _signature(parameters), body, decorators, returns)
        vars(node)["sizes"] = sizes or ()  # the type parameters of `def f[n, m](...)`, which 3.11's class lacks
        return _at(keyword, node)

    def sizes(self, _bracket: Token, *names: Token) -> list[str]:
        return list(map(_identifier, names))

    def class_stmt(self, decorators: Any, keyword: Token, name: Token, _bases: Any, body: Any) -> ast.stmt:
        return _at(keyword, ast.ClassDef(_identifier(name), [], [], body, decorators))

    def parameter(self, star: Token | None, name: Token, annotation: Any = None, default: Any = None) -> Any:
        return star, _at(name, ast.arg(_identifier(name), annotation)), default

    def lambda_parameter(self, star: Token | None, name: Token, default: Any) -> Any:
        return self.parameter(star, name, None, default)

    def for_stmt(self, keyword: Token, target: ast.expr, iterable: ast.expr, body: Any) -> ast.stmt:
        return _at(keyword, ast.For(_target(target), iterable, body, []))

    def while_stmt(self, keyword: Token, test: ast.expr, body: Any) -> ast.stmt:
        return _at(keyword, ast.While(test, body, []))

    def if_stmt(self, keyword: Token, test: ast.expr, body: Any, otherwise: Any) -> ast.stmt:
        return _at(keyword, ast.If(test, body, [otherwise] if isinstance(otherwise, ast.If) else otherwise or []))

    def with_stmt(self, keyword: Token, *parts: Any) -> ast.stmt:
        return _at(keyword, ast.With([*parts[:-1]], parts[-1]))

    def context(self, value: ast.expr, target: ast.expr | None) -> ast.withitem:
        return ast.withitem(value, target and _target(target))

    def tuple_of(self, *items: ast.expr) -> ast.expr:
        return _at(items[0], ast.Tuple([*items]))

    def empty_tuple(self, bracket: Token) -> ast.expr:
        return _at(bracket, ast.Tuple([]))

    def list_of(self, bracket: Token, *items: ast.expr) -> ast.expr:
        return _at(bracket, ast.List([*items]))

    def dict_of(self, bracket: Token, *entries: Any) -> ast.expr:
        return _at(bracket, ast.Dict([key for key, _ in entries], [value for _, value in entries]))

    def bracketed(self, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Starred):
            raise _BadSyntaxError("a starred value can only stand in a call, a tuple or a list", value)
        return value

    def starred(self, star: Token, value: ast.expr) -> ast.expr:
        return _at(star, ast.Starred(value))

    def conditional(self, value: ast.expr, _if: Token, test: ast.expr, otherwise: ast.expr) -> ast.expr:
        return _at(value, ast.IfExp(test, value, otherwise))

    def lambda_of(self, keyword: Token, parameters: Any, body: ast.expr) -> ast.expr:
        return _at(keyword, ast.Lambda(_signature(parameters), body))

    def disjunction(self, *values: ast.expr) -> ast.expr:
        return _at(values[0], ast.BoolOp(ast.Or(), [*values]))

    def conjunction(self, *values: ast.expr) -> ast.expr:
        return _at(values[0], ast.BoolOp(ast.And(), [*values]))

    def comparison(self, first: ast.expr, *rest: Any) -> ast.expr:
        return _at(first, ast.Compare(first, [*rest[::2]], [*rest[1::2]]))

    def relation(self, *words: Token) -> ast.cmpop:
        return _RELATIONS[" ".join(words)]()

    def binary(self, left: ast.expr, sign: Token, right: ast.expr) -> ast.expr:
        return _at(left, ast.BinOp(left, _BINARY[sign](), right))

    def unary(self, sign: Token, operand: ast.expr) -> ast.expr:
        return _at(sign, ast.UnaryOp(_UNARY[sign](), operand))

    def attribute(self, value: ast.expr, name: Token) -> ast.expr:
        return _at(value, ast.Attribute(value, _identifier(name)))

    def call(self, function: ast.expr, arguments: Any) -> ast.expr:
        values, named = [], dict[object, ast.keyword]()
        for argument in arguments:
            if not isinstance(argument, ast.keyword):
                if named and (not isinstance(argument, ast.Starred) or not all(k.arg for k in named.values())):
                    raise _BadSyntaxError("an argument without a name cannot follow one with a name", argument)
                values.append(argument)
            elif named.setdefault(argument.arg or argument, argument) is not argument:
                raise _BadSyntaxError(f"the argument {argument.arg} is given twice", argument)
        return _at(function, ast.Call(function, values, [*named.values()]))

    def keyword(self, name: Token, value: ast.expr) -> ast.keyword:
        return _at(name, ast.keyword(None if name == "**" else _identifier(name), value))

    def subscript(self, value: ast.expr, index: ast.expr) -> ast.expr:
        index = _at(index, ast.Tuple([index])) if isinstance(index, ast.Starred) else index
        return _at(value, ast.Subscript(value, index))

    def slice_of(self, start: Any, colon: Token, stop: Any, step: Any = None) -> ast.expr:
        return _at(start or colon, ast.Slice(start, stop, step))

    def name(self, token: Token) -> ast.expr:
        return _at(token, ast.Name(_identifier(token)))

    def number(self, token: Token) -> ast.expr:
        if len(token) > limits.CONSTANT_BITS:
            raise _BadSyntaxError(f"this constant has more than the limit of {limits.CONSTANT_BITS:,} bits", token)
        is_plain = token.isascii() and token.isdigit() and (token[0] != "0" or len(token) == 1)
        return _at(token, ast.Constant(int(token) if is_plain else _literal(token, token)))

    def constant(self, token: Token) -> ast.expr:
        return _at(token, ast.Constant(_literal(token, token)))

    def string(self, *tokens: Token) -> ast.expr:
        parts = [part for token in tokens for part in _string_parts(token)]
        return (
            parts[0] if len(parts) == 1 and isinstance(parts[0], ast.Constant) else _at(tokens[0], ast.JoinedStr(parts))
        )

    def generator(self, value: ast.expr, *clauses: ast.comprehension) -> ast.expr:
        return _at(value, ast.ListComp(value, [*clauses]))

    def clause(self, _for: Token, target: ast.expr, iterable: ast.expr, *filters: Any) -> ast.comprehension:
        return ast.comprehension(_target(target), iterable, [*filters[1::2]], 0)


def _target(node: Any) -> Any:
    """`node`, marked as something that is assigned."""
    if isinstance(node, ast.Tuple | ast.List | ast.Starred):
        for part in [node.value] if isinstance(node, ast.Starred) else node.elts:
            _target(part)
        return node
    return _lone_target(node)


def _lone_target(node: Any) -> Any:
    if not isinstance(node, ast.Name | ast.Subscript | ast.Attribute):
        hint = "; a buffer is indexed with square brackets" * isinstance(node, ast.Call)
        raise _BadSyntaxError(f"only a name or a buffer's element can be assigned{hint}", node)
    node.ctx = ast.Store()
    return node


def _signature(parameters: Any) -> ast.arguments:
    found, seen = ast.arguments([], [], None, [], [], None, []), set()
    for star, name, default in parameters:
        if name.arg in seen:
            raise _BadSyntaxError(f"there are two parameters named {name.arg}", name)
        seen.add(name.arg)
        is_positional = not star and not found.vararg
        lacks_default = is_positional and found.defaults and not default
        if found.kwarg or (star and default) or (star == "*" and found.vararg) or lacks_default:
            raise _BadSyntaxError(f"the parameter {name.arg} is out of order", name)
        if star:
            setattr(found, "vararg" if star == "*" else "kwarg", name)
        elif is_positional:
            found.args.append(name)
            found.defaults += filter(None, [default])
        else:
            found.kwonlyargs.append(name)
            found.kw_defaults.append(default)
    return found
