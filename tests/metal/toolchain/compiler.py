"""Compiles Metal source for the CPU, as C++ for OpenCL with the sanitizers on.

The source is preprocessed first, so the entry macro is the real one. Only what clang cannot parse
is then rewritten: the attributes of kernels, their threadgroup arrays, and vector constructors.
"""

import fcntl
import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLANG = "clang-19"
DIALECT = [
    *("-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-cl-single-precision-constant"),
    # Structs cannot nest without the generic address space. subset.py bans pointers into it.
    *("-Xclang", "-cl-ext=-all,+cl_khr_fp16,+__opencl_c_generic_address_space"),
    "-flax-vector-conversions=none",
    *("--target=x86_64-linux-gnu", "-march=x86-64-v3", "-Wno-gnu-line-marker"),
    *("-include", str(HERE / "prelude.h")),
]
CODE = [
    *("-O1", "-gline-tables-only", "-fPIC", "-shared", "-nostdlib", "-fuse-ld=lld"),
    "-fsanitize=address,alignment,array-bounds,signed-integer-overflow,integer-divide-by-zero",
    *("-fno-sanitize-recover=all", "-fsanitize-address-use-after-return=never"),
    *("-fno-sanitize-address-use-after-scope", "-fno-sanitize-link-runtime"),
]

KERNEL = re.compile(
    r"\[\[kernel(?:, *max_total_threads_per_threadgroup\((?P<threads>[^\]]*)\))?\]\]\s*"
    r"void\s+(?P<name>\w+)\s*\((?P<parameters>[^{]*)\)\s*\{"
)
PARAMETER = re.compile(r"\s*(?P<type>.+?)\s*\w+\s*\[\[(?P<attribute>[^\]]*)\]\]\s*(?:,|$)", re.S)
THREADGROUP_ARRAY = re.compile(r"\bthreadgroup (\w+) (\w+)\[([^;]+)\];")
VECTOR_CONSTRUCTOR = re.compile(r"\b((?:float|half|u?int|ushort)[234]|vec<[^<>()]+>)\(")
LINE_MARKER = re.compile(r'^# (?P<line>\d+) "(?P<file>.*)".*$', re.M)
POSITIONS = {
    "threadgroup_position_in_grid",
    "threadgroups_per_grid",
    "thread_position_in_threadgroup",
    "threads_per_threadgroup",
}


class CompileError(Exception):
    """Holds the compiler's messages."""


def clang(*arguments, source=None):
    """Returns what clang prints."""
    environment = {**os.environ, "LD_PRELOAD": ""}
    result = subprocess.run(
        [CLANG, *arguments], input=source, env=environment, capture_output=True, text=True
    )
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


def preprocess(path, includes):
    folders = [f"-I{folder}" for folder in (*includes, HERE / "include")]
    text = clang("-E", "-xc++", "-nostdinc", "-undef", "-D__METAL_VERSION__=300", *folders, path)
    # Unrolling would only slow the compiler, and each _Pragma takes lines of its own.
    return re.sub(r"^#pragma (clang loop|unroll).*$", "", text, flags=re.M)


def bind(name, parameters):
    """Returns the arguments that a thread calls a kernel with, and its buffers' descriptions."""
    arguments, buffers = [], {}
    for kind, attribute in PARAMETER.findall(parameters):
        if buffer := re.fullmatch(r"buffer\((\d+)\)", attribute):
            index, pointee = int(buffer[1]), kind[:-1]
            if not re.search(r"\b(device|constant)\b.*[*&]$", kind):
                raise CompileError(f"{name}: buffer {index} needs a device or constant pointer")
            if index in buffers or index > 30:
                raise CompileError(f"{name}: buffer index {index} is taken or out of range")
            writable = "false" if re.search(r"\b(const|constant)\b", kind) else "true"
            is_constant = "true" if re.search(r"\bconstant\b", kind) else "false"
            layout = f"{index}, sizeof({pointee}), alignof({pointee}), {writable}, {is_constant}"
            buffers[index] = f"{{{layout}}}"
            arguments.append(f"{'*' if kind[-1] == '&' else ''}({pointee}*)t->buffers[{index}]")
        elif attribute in POSITIONS and kind == "uint":
            arguments.append(f"t->{attribute}")
        else:
            raise CompileError(f"{name}: cannot bind a {kind} to [[{attribute}]]")
    return arguments, list(buffers.values())


def rewrite_kernel(head, body):
    """Returns a kernel as a function, followed by the two symbols that library.mm looks up."""
    name, memory_bytes = head["name"], "0"
    for array in list(THREADGROUP_ARRAY.finditer(body)):
        kind, variable, count = array.groups()
        place = f"(threadgroup {kind}*)(standin_memory + {memory_bytes})"
        body = body.replace(array[0], f"threadgroup {kind}* const {variable} = {place};")
        memory_bytes += f" + (sizeof({kind}[{count}]) + 15) / 16 * 16"
    arguments, buffers = bind(name, head["parameters"])
    parameters = re.sub(r"\[\[[^\]]*\]\]", "", head["parameters"])
    layout = f"{head['threads'] or 1024}, {memory_bytes}, {len(buffers)}, {{{', '.join(buffers)}}}"
    return (
        f"static void {name}({parameters}, ulong standin_memory) {{{body}"
        f' extern "C" constant standin::KernelLayout standin_layout_{name} = {{{layout}}};'
        f' extern "C"'
        f" void standin_run_{name}(const thread standin::Thread* t)"
        f" {{ {name}({', '.join(arguments)}, t->threadgroup_memory); }}"
    )


def end_of_block(text, start):
    """Returns the index after the brace that closes the block whose contents begin at `start`."""
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    raise CompileError("a kernel's body has no end")


def translate(path, includes=(), only=""):
    """Returns a shader as C++ for OpenCL, with the kernels whose names start with `only`."""
    text, parts, position = preprocess(path, includes), [], 0
    for head in KERNEL.finditer(text):
        end = end_of_block(text, head.end())
        parts.append(text[position : head.start()])
        if head["name"].startswith(only):
            parts.append(rewrite_kernel(head, text[head.end() : end]))
        position = end
    return VECTOR_CONSTRUCTOR.sub(r"standin::Make<\1>::from(", "".join(parts) + text[position:])


def build(path, includes=(), only=""):
    """Returns the shader's shared object. Flattened source finds the same one in the cache."""
    source = translate(path, includes, only)
    digest = hashlib.sha256("".join(LINE_MARKER.sub("", source).split()).encode())
    for tool in ("compiler.py", "prelude.h", "kernel_abi.h"):
        digest.update((HERE / tool).read_bytes())
    output = Path(os.environ["STANDIN_CACHE"]) / f"{digest.hexdigest()[:24]}.so"
    output.parent.mkdir(parents=True, exist_ok=True)
    with open(output.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            clang(*DIALECT, *CODE, "-", "-o", output, source=source)
    return output
