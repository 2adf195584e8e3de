"""The user's own CUDA code, and the declarations by which kernels call it.

Files are read when they are named, so the text in the key is the text that is compiled.
"""

from __future__ import annotations

import ast
import io
import os
import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from warmjit._base.errors import ConfigError, Refusal, caller, message
from warmjit._program import library, signature_parser
from warmjit._program.signature_parser import ParsedType
from warmjit._program.vocabulary import Described

#: The variable that lists more folders with headers, as in numba.cuda.
SEARCH_PATHS = "NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS"
#: The name of a header in an `#include`, or in a macro that an `#include` could use.
_INCLUDE = re.compile(
    rb"(?:^|\*/)[ \t]*#[ \t]*"
    rb'(?:include|define[ \t]+\w+(?=[ \t]+\S+\.(?:h|hh|hpp|cuh|cu|inc|inl)[>"]))'
    rb'[ \t]*[<"]([^>"\r\n]+)[>"]',
    re.MULTILINE,
)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class LinkableCode(Described):
    """Code in memory to link into a kernel. Use the subclass for its format.

    `data` is text, bytes, or a `StringIO` or `BytesIO`. `name` is the file name that errors show.
    """

    #: The file extension of the format.
    kind = ""

    def __init__(
        self, data: str | bytes | io.StringIO | io.BytesIO, name: str | None = None
    ) -> None:
        data = data.getvalue() if isinstance(data, (io.StringIO, io.BytesIO)) else data
        if not (self.kind and isinstance(data, (str, bytes))):
            what = f"a {type(self).__name__} cannot be made of this {type(data).__name__}."
            raise ConfigError(message(caller(), what, "write gpu.CUSource(text), for example."))
        self.name = name or f"unnamed.{self.kind}"
        self.data = data
        #: The contents as the compiler or the linker takes them.
        self.contents = data.encode() if isinstance(data, str) else data
        if self.kind in ("cu", "ptx"):
            self.contents = _as_text(self.contents, self.name)
        self._read_headers(None)

    def _read_headers(self, folder: str | None) -> None:
        #: The user's headers that CUDA C includes, by the names under which it includes them.
        self.headers = _headers(self.contents, folder) if self.kind == "cu" else {}
        digest = sha256(repr((self.contents, self.headers)).encode()).hexdigest()
        self.key_text = f"{self.kind} {digest}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class CUSource(LinkableCode):
    """CUDA C or C++ to compile and link into a kernel."""

    kind = "cu"


class PTXSource(LinkableCode):
    """PTX to link into a kernel."""

    kind = "ptx"


class Cubin(LinkableCode):
    """A relocatable cubin to link into a kernel."""

    kind = "cubin"


class Fatbin(LinkableCode):
    """A fat binary to link into a kernel."""

    kind = "fatbin"


class Archive(LinkableCode):
    """A static library to link into a kernel."""

    kind = "a"


class Object(LinkableCode):
    """An object file to link into a kernel."""

    kind = "o"


class LTOIR(LinkableCode):
    """Code for link-time optimization, to link into a kernel."""

    kind = "ltoir"


def linkables(given: Any) -> tuple[LinkableCode, ...]:
    """Return the code for a `link` argument: one path or object, or several. Raises Refusal."""
    is_single = isinstance(given, (str, os.PathLike)) or not isinstance(given, Iterable)
    found = [_linkable(each) for each in ([given] if is_single else given)]
    return tuple(sorted(found, key=lambda each: each.key_text) if isinstance(given, set) else found)


def _linkable(given: Any) -> LinkableCode:
    if isinstance(given, LinkableCode):
        return given
    formats = {f".{each.kind}": each for each in LinkableCode.__subclasses__()}
    path = os.fspath(given) if isinstance(given, (str, os.PathLike)) else ""
    if not (make := formats.get(os.path.splitext(path)[1].lower())):
        fix = f"pass a gpu.CUSource or the like, or a path that ends in {', '.join(formats)}."
        raise Refusal(f"{given!r} cannot be linked.", fix)
    code = make(_read(path), os.path.basename(path))
    code._read_headers(os.path.dirname(os.path.abspath(path)))
    return code


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        what = f"{path} cannot be read: {error.strerror}."
        raise Refusal(what, "give its whole path, as with Path(__file__).with_name(...).") from None


def _as_text(contents: bytes, name: str) -> bytes:
    """Return source text as UTF-8 without a byte order mark, and with Unix line endings."""
    if contents.startswith((b"\xff\xfe", b"\xfe\xff")):
        contents = contents.decode("utf-16", "replace").encode()
    contents = contents.removeprefix(_BYTE_ORDER_MARK).replace(b"\r\n", b"\n").rstrip(b"\0")
    if b"\0" in contents:
        what = f"{name} has a null byte, so it is not source text."
        raise ConfigError(message(caller(), what, "save it as UTF-8, or name its real format."))
    return contents


def _headers(text: bytes, folder: str | None) -> Mapping[str, bytes]:
    """Return what some source includes from its own folder, the search paths or a whole path.

    The compiler is given only these files and NVIDIA's own, so no header can escape the key.
    """
    extra = [each for each in os.environ.get(SEARCH_PATHS, "").split(os.pathsep) if each]
    found: dict[str, bytes] = {}
    pending = [(text, folder)]
    for source, beside in pending:
        for name in map(os.fsdecode, _INCLUDE.findall(source)):
            folders = [""] if os.path.isabs(name) else filter(None, [beside, *extra])
            paths = (os.path.join(each, name) for each in folders)
            if not (path := next(filter(os.path.isfile, paths), None)):
                continue
            contents = _as_text(_read(path), name)
            if name not in found:
                pending.append((contents, os.path.dirname(path)))
            if found.setdefault(name, contents) != contents:
                what = f"two different headers are included as {name}."
                raise ConfigError(message(caller(), what, "rename one, or give its folder too."))
    return found


class CType(NamedTuple):
    """The type of a parameter or a result of an external function."""

    #: NumPy's name for the number, or for what is pointed to. It is empty for void.
    name: str
    is_pointer: bool = False
    #: For a tuple of numbers, how many it has.
    length: int = 0


class ExternalFunction(Described):
    """A device function in the user's CUDA C or PTX, as `gpu.declare_device` returns it."""

    def __init__(self, name: str, sig: Any, link: Any, use_cooperative: bool, abi: str) -> None:
        """Check a declaration. Raises Refusal."""
        if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
            raise Refusal(f"{name!r} is not a name in C.", "pass the function's symbol.")
        if abi not in ("numba", "c"):
            raise Refusal(f"there is no ABI {abi!r}.", 'pass "numba" or "c".')
        parameters, result = signature_parser.parse(sig, None)
        if result is None:
            raise Refusal("the signature has no result.", 'write it like "void(float32)".')
        self.name, self.abi, self.is_cooperative = name, abi, bool(use_cooperative)
        self.parameters, self.result = tuple(map(_c_type, parameters)), _c_type(result)
        if self.result.is_pointer or (self.result.length and abi == "c"):
            what = f"`{name}` cannot return {'a pointer' if self.result.is_pointer else 'a tuple'}."
            raise Refusal(what, "have it write to an array that it is given.")
        if any(each.length or not (each.name or each.is_pointer) for each in self.parameters):
            raise Refusal("a parameter cannot be a tuple or void.", "pass each number by itself.")
        self.link = linkables(() if link is None else link)
        declaration = name, abi, self.is_cooperative, self.parameters, self.result
        self.key_text = f"external {declaration} {[each.key_text for each in self.link]}"

    def __call__(self, *args: Any) -> Any:
        what = "this is a device function, which only GPU code can call."
        raise ConfigError(message(self.name, what, "call it from a kernel."))

    def __repr__(self) -> str:
        return f"<external device function {self.name}>"


def _c_type(parsed: ParsedType) -> CType:
    source = parsed.source
    name = ast.unparse(source) if isinstance(source, ast.AST) else str(source)
    if parsed.form == "scalar" and not parsed.dtype.startswith("complex"):
        return CType(parsed.dtype)
    if name in ("void", "none"):
        return CType("")
    if name in ("voidptr", "void*"):
        return CType("", is_pointer=True)
    if library.is_numba_class(type(source), "CPointer", "UniTuple"):
        if item := library.numba_number_name(source.dtype):
            return CType(item, not hasattr(source, "count"), getattr(source, "count", 0))
    if (match := re.fullmatch(r"CPointer\((\w+)\)", name)) and (
        item := signature_parser.dtype_named(match[1])
    ):
        return CType(item, is_pointer=True)
    if (
        len(items := {each.dtype for each in parsed.items}) == 1
        and parsed.items[0].form == "scalar"
    ):
        return CType(items.pop(), length=len(parsed.items))
    what = f"an external function cannot take or return {name}."
    raise Refusal(what, "use real numbers, and CPointer(float32) or the like for an array.")
