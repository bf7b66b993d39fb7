"""Kernels keep to the Python that every supported NKI compiler accepts, and to documented names.

The emulator runs any Python, so only a walk of the source can tell.
"""

import ast
import re
import textwrap

import pytest

from nki_vision.planning.records import kernel_files

KERNEL_FILES = kernel_files()
KERNEL_TREES = [ast.parse(path.read_text("utf-8")) for path in KERNEL_FILES]


def words(text, prefix=""):
    return {prefix + word for word in text.split()}


NODES = words("""
    Module Import ImportFrom alias FunctionDef ClassDef arguments arg keyword Return Assign
    AugAssign AnnAssign If While For Assert Break Continue Pass Expr Constant Name Attribute Call
    Subscript Slice Tuple List Dict JoinedStr FormattedValue IfExp BinOp UnaryOp BoolOp Compare
    Load Store Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor USub UAdd Invert
    Not And Or Eq NotEq Lt LtE Gt GtE In NotIn
""")
IMPORTS = {
    "import nki",
    "import nki.isa as nisa",
    "import nki.language as nl",
    "import math",
    "from dataclasses import dataclass",
    "from enum import Enum",
}
SIBLING_IMPORT = re.compile(r"from (\.\w*|nki_vision(\.families\.\w+)?\.kernels(\.\w+)*) import \w")
BUILTINS = words("range len min max slice dict divmod int float str tuple list print")
ANNOTATIONS = words("""
    None object bool int float str tuple list dict slice nl.NkiTensor nl.NKIObject nki.typing.tensor
""")

# Each callable's parameters, in order.
INSTRUCTIONS = {
    "dma_copy": "dst src priority oob_mode dge_mode engine",
    "dma_compute": "dst srcs reduce_op scales unique_indices oob_mode",
    "memset": "dst value engine",
    "iota": "dst pattern offset channel_multiplier",
    "affine_select": "dst pattern channel_multiplier on_true_tile on_false_value cmp_op offset",
    "tensor_copy": "dst src engine",
    "activation": "dst op data bias scale",
    "tensor_scalar": "dst data op0 operand0 reverse0 op1 operand1 reverse1 engine",
    "tensor_tensor": "dst data1 data2 op engine",
    "scalar_tensor_tensor": "dst data op0 operand0 op1 operand1 reverse0 reverse1",
    "tensor_reduce": "dst op data axis negate keepdims",
    "tensor_copy_predicated": "dst src predicate reverse_pred",
    "nc_matmul": (
        "dst stationary moving is_stationary_onezero is_moving_onezero is_transpose accumulate"
    ),
    "nc_transpose": "dst data engine",
    "nc_n_gather": "dst data indices",
}
FUNCTIONS = {
    **{f"nisa.{name}": parameters for name, parameters in INSTRUCTIONS.items()},
    "nisa.get_nc_version": "",
    "nl.ndarray": "shape dtype buffer name",
    "nl.full": "shape fill_value dtype buffer name",
    "nl.zeros": "shape dtype buffer name",
    "nl.ds": "start size",
    "nl.sum": "x axis",
    "nl.program_id": "axis",
    "nl.num_programs": "axes",
    "nl.program_ndim": "",
    **dict.fromkeys(words("ceil floor sqrt", "math."), "x"),
}
VIEWS = {
    "ap": "pattern offset vector_offset indirect_dim dtype",
    "reshape": "shape",
    "view": "dtype",
    "reinterpret_cast": "dtype",
    "slice": "dim start end step",
    "select": "dim index",
    "permute": "dims",
    "broadcast": "dim size",
    "reshape_dim": "dim shape",
    "flatten_dims": "start_dim end_dim",
    "expand_dim": "dim",
    "squeeze_dim": "dim",
    "vector_select": "dim vector_offset",
    "get_pattern": "",
}
CONSTANTS = (
    words(
        """
        float32 float16 bfloat16 int32 uint32 int16 uint16 int8 uint8 bool_ tfloat32 float8_e4m3
        float8_e5m2 add subtract multiply maximum minimum equal not_equal less less_equal greater
        greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
        left_shift right_shift copy relu abs square sign sbuf psum shared_hbm private_hbm hbm
        """,
        "nl.",
    )
    | words("pmax gemm_stationary_fmax gemm_moving_fmax", "nl.tile_size.")
    | words("psum_bank_fmax psum_num_banks sbuf_fmax_bytes", "nl.tile_size.")
    | words("unknown tensor vector scalar gpsimd dma sync", "nisa.engine.")
    | words("unknown none swdge hwdge", "nisa.dge_mode.")
    | words("error skip", "nisa.oob_mode.")
    | words("gen2 gen3 gen4", "nisa.nc_version.")
    | words("nki.__version__ math.pi")
)
MODULES = words("nki nisa nl math")
ENUM_PARAMETERS = words("buffer engine oob_mode dge_mode dtype op op0 op1 cmp_op reduce_op")
ATTRIBUTES = {
    *VIEWS,
    *words("shape strides offset dtype buffer ndim size"),
    *(name for name in dir(list) + dir(dict) if not name.startswith("_")),
}


def bound_names(nodes):
    """The names that statements define, not looking inside functions and classes."""
    names = set()
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.add(node.name)
            continue
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        names |= bound_names(ast.iter_child_nodes(node))
    return names


def folded(node):
    """The value of arithmetic on literals, or None."""
    literal = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
    if all(isinstance(part, literal) for part in ast.walk(node)):
        return eval(ast.unparse(node))
    return None


class Walker(ast.NodeVisitor):
    """Collects what `tree` does outside the subset. `package` holds it and its siblings."""

    def __init__(self, tree, package):
        self.problems = []
        self.scopes = [BUILTINS | bound_names(tree.body)]
        definitions = [node for module in package for node in ast.walk(module)]
        classes = [node for node in definitions if isinstance(node, ast.ClassDef)]
        self.annotations = ANNOTATIONS | {node.name for node in classes}
        self.attributes = set(ATTRIBUTES)
        for node in classes:
            self.attributes |= bound_names(node.body)
            self.attributes |= {
                part.attr
                for part in ast.walk(node)
                if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store)
            }
        functions = [node for node in definitions if isinstance(node, ast.FunctionDef)]
        # Another module's entry point may share its name with a plain function.
        plain = {node.name for node in functions if not node.decorator_list}
        self.entry_points = {
            node.name
            for node in functions
            if node.decorator_list and (node in tree.body or node.name not in plain)
        }
        self.visit(tree)

    def refuse(self, node, problem):
        self.problems.append(f"line {getattr(node, 'lineno', '?')}: {problem}")

    def visit(self, node):
        if type(node).__name__ in NODES:
            super().visit(node)
        else:
            self.refuse(node, f"{type(node).__name__} is not allowed")

    def visit_all(self, nodes):
        for node in nodes:
            self.visit(node)

    def visit_Import(self, node):
        statement = ast.unparse(node)
        if len(self.scopes) > 1:
            self.refuse(node, "import inside a function")
        elif statement not in IMPORTS and not SIBLING_IMPORT.match(statement):
            self.refuse(node, f"`{statement}` is not allowed")

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node):
        arguments = node.args
        if len(self.scopes) > 1:
            self.refuse(node, "nested def")
        if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.posonlyargs:
            self.refuse(node, "only plain parameters are allowed")
        self.check_decorators(node, {"nki.jit"})
        self.check_annotation(node.returns)
        for argument in arguments.args:
            self.check_annotation(argument.annotation)
        self.visit_all(arguments.defaults)
        self.scopes.append(bound_names([arguments, *node.body]))
        self.visit_all(node.body)
        self.scopes.pop()

    def visit_ClassDef(self, node):
        bases = [ast.unparse(base) for base in node.bases + node.keywords]
        if bases not in (["nl.NKIObject"], ["Enum"]) or len(self.scopes) > 1:
            self.refuse(node, "a class is at module level and has nl.NKIObject as its only base")
        if "__slots__" in bound_names(node.body):
            self.refuse(node, "__slots__")
        self.check_decorators(node, {"dataclass", "dataclass(frozen=True)"})
        self.visit_all(node.body)

    def check_decorators(self, node, allowed):
        for decorator in map(ast.unparse, node.decorator_list):
            if decorator not in allowed:
                self.refuse(node, f"decorator {decorator}")

    def check_annotation(self, node):
        if node and ast.unparse(node) not in self.annotations:
            self.refuse(node, f"annotation {ast.unparse(node)} is not a plain one")

    def visit_Assign(self, node):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        self.check_annotation(getattr(node, "annotation", None))
        for target in targets:
            if any(isinstance(part, (ast.Tuple, ast.List)) for part in getattr(target, "elts", ())):
                self.refuse(node, "nested unpacking")
        self.visit_all(targets)
        if node.value:
            if len(self.scopes) == 1 and isinstance(node.value, (ast.List, ast.Dict)):
                self.refuse(node, "mutable global")
            self.visit(node.value)

    visit_AnnAssign = visit_Assign

    def visit_For(self, node):
        if not isinstance(node.target, ast.Name):
            self.refuse(node, "tuple target in for")
        self.visit_While(node)

    def visit_While(self, node):
        if node.orelse:
            self.refuse(node, "else on a loop")
        self.visit_If(node)

    def visit_If(self, node):
        for part in ast.walk(node.iter if isinstance(node, ast.For) else node.test):
            if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Subscript):
                self.refuse(node, f"`{ast.unparse(part)}` in a header; name the element first")
        self.generic_visit(node)

    def visit_Compare(self, node):
        for op, right in zip(node.ops, node.comparators):
            if isinstance(op, (ast.In, ast.NotIn)) and not isinstance(right, (ast.Tuple, ast.List)):
                self.refuse(node, "`in` takes only a literal tuple or list")
        self.generic_visit(node)

    def visit_Dict(self, node):
        if any(key is None or not isinstance(folded(key), (str, type(None))) for key in node.keys):
            self.refuse(node, "dict keys are str")
        self.visit_all(filter(None, node.keys + node.values))

    def visit_Constant(self, node):
        value = folded(node)
        if isinstance(value, (bytes, complex)):
            self.refuse(node, f"{type(value).__name__} value")
        elif (isinstance(value, int) and not -(2**31) <= value < 2**31) or (
            isinstance(value, float) and abs(value) > 3.4028235e38
        ):
            self.refuse(node, f"{value} has over 32 bits")
        else:
            self.generic_visit(node)

    visit_BinOp = visit_UnaryOp = visit_Constant

    def visit_Name(self, node):
        if isinstance(node.ctx, ast.Store):
            return
        if node.id in MODULES or not any(node.id in scope for scope in self.scopes):
            self.refuse(node, f"name {node.id} is not allowed")

    def visit_Attribute(self, node):
        dotted = ast.unparse(node)
        if dotted.split(".")[0] in MODULES and re.fullmatch(r"[\w.]+", dotted):
            if dotted not in CONSTANTS and dotted not in FUNCTIONS:
                self.refuse(node, f"name {dotted} is not allowed")
            return
        if node.attr not in self.attributes:
            self.refuse(node, f"attribute {node.attr} is not allowed")
        self.visit(node.value)

    def visit_Call(self, node):
        callee = ast.unparse(node.func)
        if callee in CONSTANTS:
            self.refuse(node, f"{callee} is passed, never called")
        elif callee in self.entry_points:
            self.refuse(node, f"{callee} is called, so it must not have @nki.jit")
        elif callee in FUNCTIONS:
            self.check_arguments(node, callee, FUNCTIONS[callee].split())
        elif getattr(node.func, "attr", None) in VIEWS:
            self.check_arguments(node, node.func.attr, VIEWS[node.func.attr].split())
        elif getattr(node.func, "attr", None) == "pop" and node.args:
            self.refuse(node, "pop takes no argument")
        elif callee in BUILTINS - {"dict"} and node.keywords:
            self.refuse(node, f"{callee} takes no keyword")
        if any(keyword.arg is None for keyword in node.keywords):
            self.refuse(node, "** in a call")
        self.generic_visit(node)

    def check_arguments(self, node, callee, parameters):
        if len(node.args) > len(parameters):
            self.refuse(node, f"{callee} takes {len(parameters)} arguments")
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        named = ["name"] if callee.startswith("nisa.") else []
        for keyword in keywords.keys() - {*parameters, *named}:
            self.refuse(node, f"{callee} has no argument {keyword}")
        for parameter, value in {**dict(zip(parameters, node.args)), **keywords}.items():
            if parameter in ENUM_PARAMETERS and folded(value) is not None:
                self.refuse(node, f"{parameter} takes a named constant")


def problems(source, siblings=()):
    tree = ast.parse(source)
    return Walker(tree, [tree, *siblings]).problems


@pytest.mark.parametrize("path", KERNEL_FILES, ids=lambda path: "/".join(path.parts[-3:]))
def test_kernel_keeps_to_the_subset(path):
    assert problems(path.read_text("utf-8"), KERNEL_TREES) == []


def test_there_are_kernels_to_walk():
    assert any("@nki.jit" in path.read_text("utf-8") for path in KERNEL_FILES)


HEADER = "import math\nimport nki\nimport nki.isa as nisa\nimport nki.language as nl\n"


def test_the_subset_passes():
    source = """
        from dataclasses import dataclass
        from nki_vision.kernels.other import helper
        STEP = 2**10

        @dataclass(frozen=True)
        class Span(nl.NKIObject):
            first: int
            def after(self, count: int = 1) -> int:
                return self.first + count

        @nki.jit
        def kernel(x: nl.NkiTensor, sizes: tuple) -> nl.NkiTensor:
            rows, columns = x.shape
            assert rows in (1, sizes[0].size), f"{rows} rows"
            tiles = []
            for row in range(0, math.ceil(rows / 2), STEP):
                if sizes[0] == None or not 0 <= row < Span(1).after():
                    continue
                tiles.append(nl.ndarray((min(rows, 128), 2), x.dtype, buffer=nl.sbuf))
                nisa.dma_copy(tiles[-1][..., 0:2], src=x.ap([[2, 4]], offset=row), name="load")
            return helper(x, {"op": nl.add if rows else nl.maximum})
    """
    assert problems(HEADER + textwrap.dedent(source)) == []


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("y = x is None", "Is is not"),
        ("y = x is not None", "IsNot"),
        ("y = [i for i in x]", "ListComp"),
        ("y = {i: i for i in x}", "DictComp"),
        ("y = tuple(i for i in x)", "GeneratorExp"),
        ("yield x", "Yield"),
        ("y = lambda: x", "Lambda"),
        ("y = {1, 2}", "Set"),
        ("y = (z := x)", "NamedExpr"),
        ("y = x @ x", "MatMult"),
        ("y = (*x, 1)", "Starred"),
        ("x(**x)", "** in a call"),
        ("try:\n pass\nfinally:\n pass", "Try"),
        ("raise x", "Raise"),
        ("with x:\n pass", "With"),
        ("del x", "Delete"),
        ("global y", "Global"),
        ("for a, b in x:\n pass", "tuple target"),
        ("while x:\n pass\nelse:\n pass", "else on a loop"),
        ("a, (b, c) = x", "nested unpacking"),
        ("def inner():\n pass", "nested def"),
        ("import math", "import inside"),
        ("y = {1: x}", "dict keys"),
        ("y = 'a' not in x", "literal tuple or list"),
        ("y = 'a' in {'a': 1}", "literal tuple or list"),
        ("x.pop(0)", "pop takes no argument"),
        ("for y in x[0].shape:\n pass", "in a header"),
        ("for y in range(len(x[0].shape)):\n pass", "in a header"),
        ("if x:\n pass\nelif x[0].size > 1:\n pass", "in a header"),
        ("while x.shape[0].size:\n pass", "in a header"),
        ("y = b'x'", "bytes"),
        ("y = 2147483648", "over 32 bits"),
        ("y = x + (1 << 31)", "over 32 bits"),
        ("y = -1e39", "over 32 bits"),
        ("y = enumerate(x)", "name enumerate"),
        ("y = zip(x, x)", "name zip"),
        ("y = abs(x)", "name abs"),
        ("y = min(x, key=x)", "takes no keyword"),
        ("y = math.inf", "name math.inf"),
        ("y = nl", "name nl"),
        ("y = nl.load(x)", "name nl.load"),
        ("y = nl.divide", "name nl.divide"),
        ("y = nl.affine_range(4)", "name nl.affine_range"),
        ("y = nisa.engine.pool", "name nisa.engine.pool"),
        ("y = nl.add(x, x)", "never called"),
        ("y = x.dtype.itemsize", "attribute itemsize"),
        ("y = x[0].array()", "attribute array"),
        ("y = x.ap(x, scalar_offset=x)", "no argument scalar_offset"),
        ("y = nl.ndarray(x, x.dtype, address=x)", "no argument address"),
        ("nisa.activation(x, nl.copy, x, reduce_op=nl.add)", "no argument reduce_op"),
        ("nisa.nc_n_gather(x, x, x, x)", "takes 3 arguments"),
        ("nisa.memset(x, 0, engine=2)", "named constant"),
        ("y = nl.ndarray(x, x.dtype, 'sbuf')", "named constant"),
        ("kernel(x)", "must not have @nki.jit"),
    ],
)
def test_the_walker_trips_inside_a_kernel(statement, problem):
    source = f"{HEADER}@nki.jit\ndef kernel(x):\n{textwrap.indent(statement, '    ')}"
    (found,) = problems(source)
    assert problem in found


@pytest.mark.parametrize(
    ("definition", "problem"),
    [
        ("import numpy as np", "import numpy"),
        ("import neuronxcc.nki", "import neuronxcc"),
        ("from nki.isa import memset", "from nki.isa"),
        ("from nki_vision.hardware import PARTITIONS", "from nki_vision.hardware"),
        ("from ..hardware import PARTITIONS", "from ..hardware"),
        ("from .other import *", "import *"),
        ("TABLE = [1, 2]", "mutable global"),
        ("def f(*args): pass", "plain parameters"),
        ("def f(**kwargs): pass", "plain parameters"),
        ("def f(*, x): pass", "plain parameters"),
        ("def f(x: tuple[int, ...]): pass", "annotation"),
        ("def f(x) -> int | None: pass", "annotation"),
        ("@staticmethod\ndef f(x): pass", "decorator"),
        ("class C: pass", "only base"),
        ("class C(nl.NKIObject, dict): pass", "only base"),
        ("class C(nl.NKIObject):\n __slots__ = ()", "__slots__"),
    ],
)
def test_the_walker_trips_at_module_level(definition, problem):
    (found,) = problems(HEADER + definition)
    assert problem in found
