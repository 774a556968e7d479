"""Rewrites the few parts of preprocessed CUDA source that no macro can turn into C++."""

import re

EXPORT_PREFIX = "emulated_kernel_"

_DYNAMIC_SHARED = re.compile(
    r"\bextern\s+__shared__\s+(?:__align__\s*\(\w+\)\s*)?([^;]+?)\s+(\w+)\s*\[\s*\]\s*;"
)
_STATIC_SHARED = re.compile(r"(?:\bstatic\s+)?\b__shared__\b([^;]+);")
_INNERMOST_BRACKETS = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_KERNEL = re.compile(
    r'extern\s*"C"\s*__global__\s+(?:void\s+)?'
    r"(?:__launch_bounds__\s*\((?P<bounds>[^{;]*?)\)\s*)?(?:void\s+)?(?P<name>\w+)\s*\("
)


def translate(source):
    """Return C++ with the same line numbers, which exports a description of each kernel."""
    source = _DYNAMIC_SHARED.sub(
        r"static \1* const& \2 = reinterpret_cast<\1* const&>(emulator::dynamic_shared);", source
    )
    source = _STATIC_SHARED.sub(_declare_static_shared, source)
    bounds_by_name = {kernel["name"]: kernel["bounds"] for kernel in _KERNEL.finditer(source)}
    return source + "".join(
        f'\nextern "C" const emulator::Kernel {EXPORT_PREFIX}{name} = '
        f"emulator::Export<{name}>::with_bounds({bounds or ''});"
        for name, bounds in bounds_by_name.items()
    )


def _declare_static_shared(match):
    # Blocks run one at a time, so one static variable can serve them all.
    declarations = (
        f" emulator::declare_shared(&{name}, sizeof {name});" for name in _declared_names(match[1])
    )
    return f"static{match[1]};" + "".join(declarations)


def _declared_names(declaration):
    for brackets in (_INNERMOST_BRACKETS, _TEMPLATE_ARGUMENTS):
        while brackets.search(declaration):
            declaration = brackets.sub(" ", declaration)
    return [re.findall(r"\w+", declarator)[-1] for declarator in declaration.split(",")]
