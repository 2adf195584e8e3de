"""NVIDIA's run-time compiler. It needs no GPU and no driver."""

from __future__ import annotations

from typing import Any, NamedTuple

from warmjit._errors import ConfigError, Refusal, message

_OPTIONS = (
    "--std=c++17",
    "--fmad=false",  # The front end chooses what to fuse, so that constants cannot change it.
    "--no-cache",  # NVRTC's own cache would start the driver, and duplicate ours.
)


class Output(NamedTuple):
    ptx: bytes
    cubin: bytes


def load(where: str) -> Any:
    try:
        from cuda.bindings import nvrtc

        _value(nvrtc.nvrtcVersion())
    except (ImportError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        what = f"compiling for CUDA needs NVRTC and its bindings, which are missing ({reason})."
        fix = 'install warmjit with its `cuda` extra: pip install "warmjit[cuda]".'
        raise ConfigError(message(where, what, fix)) from None
    return nvrtc


def compile_source(nvrtc: Any, text: str, arch: str) -> Output:
    supported = [f"sm_{number}" for number in _value(nvrtc.nvrtcGetSupportedArchs())]
    if arch.rstrip("af") not in supported:
        what = f"the installed NVRTC cannot compile for {arch}."
        raise Refusal(what, f"choose among: {', '.join(supported)}.")
    program = _value(nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], []))

    def fetch(part: str) -> bytes:
        buffer = bytearray(_value(getattr(nvrtc, f"nvrtcGet{part}Size")(program)))
        _value(getattr(nvrtc, f"nvrtcGet{part}")(program, buffer))
        return bytes(buffer)

    try:
        options = [option.encode() for option in (f"--gpu-architecture={arch}", *_OPTIONS)]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            fix = "if the log names no limit that you can keep to, report this as a bug in warmjit."
            raise Refusal(f"NVRTC refused the generated code:\n{log}", fix)
        return Output(fetch("PTX").rstrip(b"\0"), fetch("CUBIN"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _value(reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise Refusal(f"NVRTC failed with {reply[0].name}.", "reinstall the `cuda` extra.")
    return reply[-1]
