"""Programs, each with the StableHLO that it must be, written from the specification."""

import re

from graphs import OPS, TYPES, Program

CASES = {}


def function(parameters, body, results):
    """`results` pairs each value with its type. A type is written <2x3xf32>."""
    values, types = (", ".join(column) for column in zip(*results, strict=True))
    text = (
        f"func.func public @main({parameters}) -> ({types}) {{{body}\n return {values} : {types}}}"
    )
    return re.sub(r"(?<![\w>])<((?:\d+x)*[a-z]+\d+)>", r"tensor<\1>", text)


def single(op, inputs, result, attributes, body, name="", replicas=1):
    """One node of the buffers %a, %b and %c. `body` makes %r; TYPES stands for its signature."""
    program = Program(replicas)
    program.add(op, result, [program.buffer(tensor) for tensor in inputs], attributes)
    types = [f"<{tensor}>" for tensor in inputs]
    parameters = ", ".join(f"%{letter}: {t}" for letter, t in zip("abc", types, strict=False))
    body = body.replace("TYPES", f"({', '.join(types)}) -> <{result}>")
    CASES[f"{op}-{name}".strip("-")] = program, function(parameters, body, [("%r", f"<{result}>")])


def combiner(op):
    return [OPS.index(op)]


def region(operation, element="f32"):
    scalar = f"<{element}>"
    return f"""({{ ^bb0(%x: {scalar}, %y: {scalar}):
        %z = stablehlo.{operation} %x, %y : {scalar}
        stablehlo.return %z : {scalar} }})"""


def by_element(ops, arity, element):
    for op in ops.split():
        operation = re.sub(r"(?<=.)([A-Z])", r"_\1", op).lower()
        body = f'%r = "stablehlo.{operation}"({", ".join(["%a", "%b"][:arity])}) : TYPES'
        single(op, [f"2x3x{element}"] * arity, f"2x3x{element}", [], body)


by_element("Abs Negate Sign Floor Ceil RoundNearestEven Exponential ExponentialMinusOne", 1, "f32")
by_element("Log LogPlusOne Logistic Tanh Sqrt Rsqrt Sine Cosine", 1, "f32")
by_element("Not", 1, "i32")
by_element("Add Subtract Multiply Divide Remainder Power Atan2 Maximum Minimum", 2, "f32")
by_element("And Or Xor ShiftLeft ShiftRightArithmetic ShiftRightLogical", 2, "i32")

for op, operation in {"Add": "or", "Maximum": "or", "Multiply": "and", "Minimum": "and"}.items():
    single(op, ["2xi1"] * 2, "2xi1", [], f"%r = stablehlo.{operation} %a, %b : <2xi1>", "bool")

for index, direction in enumerate(["EQ", "NE", "GE", "GT", "LE", "LT"]):
    body = f"%r = stablehlo.compare {direction}, %a, %b, FLOAT : TYPES"
    single("Compare", ["2xf32"] * 2, "2xi1", [[index]], body, direction)

for element in TYPES:
    kind = "FLOAT" if "f" in element else "SIGNED"
    kind = "UNSIGNED" if element == "i1" or element.startswith("u") else kind
    body = f"""%s = stablehlo.broadcast_in_dim %b, dims = [] : (<{element}>) -> <2x{element}>
        %r = stablehlo.compare LT, %a, %s, {kind} : (<2x{element}>, <2x{element}>) -> <2xi1>"""
    single("Compare", [f"2x{element}", element], "2xi1", [[5]], body, element)

# fmt: off
single("Select", ["i1", "2xf32", "f32"], "2xf32", [],
       """%s = stablehlo.broadcast_in_dim %a, dims = [] : (<i1>) -> <2xi1>
          %t = stablehlo.broadcast_in_dim %c, dims = [] : (<f32>) -> <2xf32>
          %r = stablehlo.select %s, %b, %t : <2xi1>, <2xf32>""")
single("Add", ["f32", "f32"], "f32", [], "%r = stablehlo.add %a, %b : <f32>", "scalars")
single("Iota", [], "2x3xi64", [[1]], "%r = stablehlo.iota dim = 1 : <2x3xi64>")
single("Convert", ["2x0xf32"], "2x0xbf16", [], "%r = stablehlo.convert %a : TYPES")
single("BitcastConvert", ["3xf32"], "3x4xui8", [], "%r = stablehlo.bitcast_convert %a : TYPES")
single("Reshape", ["2x3xf32"], "6xf32", [], "%r = stablehlo.reshape %a : TYPES")
single("Transpose", ["2x3x4xf32"], "4x2x3xf32", [[2, 0, 1]],
       "%r = stablehlo.transpose %a, dims = [2, 0, 1] : TYPES")
single("Broadcast", ["2x1xf32"], "2x3x4xf32", [[0, 2]],
       "%r = stablehlo.broadcast_in_dim %a, dims = [0, 2] : TYPES")
single("Slice", ["9x8xf32"], "3x1xf32", [[1, 4], [7, 5], [2, 3]],
       "%r = stablehlo.slice %a [1:7:2, 4:5:3] : TYPES")
single("UpdateSlice", ["9x8xf32", "2x2xf32"], "9x8xf32", [[3, 5]],
       """%i = stablehlo.constant dense<3> : <i64>
          %j = stablehlo.constant dense<5> : <i64>
          %r = stablehlo.dynamic_update_slice %a, %b, %i, %j
              : (<9x8xf32>, <2x2xf32>, <i64>, <i64>) -> <9x8xf32>""")
single("Pad", ["2x3xf32", "f32"], "6x11xf32", [[1, -1], [3, 5], [0, 2]],
       "%r = stablehlo.pad %a, %b, low = [1, -1], high = [3, 5], interior = [0, 2] : TYPES")
single("Concatenate", ["2x1xf32", "2x2xf32", "2x3xf32"], "2x6xf32", [[1]],
       "%r = stablehlo.concatenate %a, %b, %c, dim = 1 : TYPES")
single("Reverse", ["2x3x4xf32"], "2x3x4xf32", [[0, 2]],
       "%r = stablehlo.reverse %a, dims = [0, 2] : <2x3x4xf32>")

for op, operation, element in [("Add", "add", "f32"), ("Multiply", "multiply", "i64"),
                               ("Maximum", "maximum", "bf16"), ("Minimum", "minimum", "f64"),
                               ("And", "and", "i32"), ("Or", "or", "i1"), ("Add", "or", "i1")]:
    single("Reduce", [f"2x3x4x{element}", element], f"3x{element}", [combiner(op), [0, 2]],
           f"""%r = "stablehlo.reduce"(%a, %b) {region(operation, element)}
                   {{dimensions = array<i64: 0, 2>}} : TYPES""", f"{op}-{element}")

single("ReduceWindow", ["9x20xf32", "f32"], "8x5xf32",
       [combiner("Maximum"), [2, 3], [1, 4], [0, 1], [2, 6], [3, 5]],
       f"""%r = "stablehlo.reduce_window"(%a, %b) {region("maximum")} {{
               window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 1, 4>,
               padding = dense<[[0, 2], [1, 6]]> : <2x2xi64>, window_dilations = array<i64: 3, 5>
           }} : TYPES""")

for element, precision in {"f32": ", precision = [HIGHEST, HIGHEST]",
                           "f64": ", precision = [HIGHEST, HIGHEST]", "bf16": ""}.items():
    single("Dot", [f"2x3x4x{element}", f"5x4x7x2x{element}"], f"2x3x5x7x{element}",
           [[0], [3], [2], [1]],
           f"""%r = stablehlo.dot_general %a, %b, batching_dims = [0] x [3],
                   contracting_dims = [2] x [1]{precision} : TYPES""", element)

HIGHEST = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
single("Convolution", ["2x6x9x10xf32", "3x2x3x4xf32"], "6x2x18x4xf32",
       [[2, 1], [1, 0], [6, 3], [1, 2], [2, 4], [2, 1], [0, 1, 2, 3], [3, 2, 0, 1], [1, 3, 0, 2]],
       f"""%r = stablehlo.convolution(%a, %b)
               dim_numbers = [b, f, 0, 1]x[0, 1, i, o]->[0, b, 1, f],
               window = {{stride = [2, 1], pad = [[1, 6], [0, 3]], lhs_dilate = [1, 2],
                          rhs_dilate = [2, 4]}}
               {{feature_group_count = 2 : i64, batch_group_count = 1 : i64, {HIGHEST}}} : TYPES""")
single("Convolution", ["3x4x9xbf16", "6x3x2xbf16"], "2x6x8xbf16",
       [[1], [0], [0], [1], [1], [1, 2], [1, 0, 2], [0, 1, 2], [0, 1, 2]],
       """%r = stablehlo.convolution(%a, %b) dim_numbers = [f, b, 0]x[o, i, 0]->[b, f, 0],
              window = {} {feature_group_count = 1 : i64, batch_group_count = 2 : i64} : TYPES""",
       "batch-groups")

single("Gather", ["5x6x7xf32", "3x4x2xi64"], "3x4x6xf32", [[2], [0, 2], [2, 0], [1, 6, 1]],
       """%r = "stablehlo.gather"(%a, %b) {slice_sizes = array<i64: 1, 6, 1>,
              dimension_numbers = #stablehlo.gather<offset_dims = [2],
                  collapsed_slice_dims = [0, 2], start_index_map = [2, 0], index_vector_dim = 2>
          } : TYPES""")

OVERWRITE = "({ ^bb0(%x: <f32>, %y: <f32>): stablehlo.return %y : <f32> })"
for name, how, update in [("add", combiner("Add"), region("add")), ("overwrite", [], OVERWRITE)]:
    single("Scatter", ["5x6x7xf32", "3x2xi32", "3x6xf32"], "5x6x7xf32", [how, [1], [0, 2], [2, 0]],
           f"""%r = "stablehlo.scatter"(%a, %b, %c) {update} {{
                   scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
                       inserted_window_dims = [0, 2], scatter_dims_to_operand_dims = [2, 0],
                       index_vector_dim = 1>}} : TYPES""", name)

single("Argsort", ["2x3xi32"], "2x3xi64", [[1], [1]],
       """%i = stablehlo.iota dim = 1 : <2x3xi64>
          %k, %r = "stablehlo.sort"(%a, %i) ({ ^bb0(%x: <i32>, %y: <i32>, %p: <i64>, %q: <i64>):
              %z = stablehlo.compare LT, %y, %x, SIGNED : (<i32>, <i32>) -> <i1>
              stablehlo.return %z : <i1>
          }) {dimension = 1 : i64, is_stable = true}
              : (<2x3xi32>, <2x3xi64>) -> (<2x3xi32>, <2x3xi64>)""")
single("RandomBits", ["2xui64"], "3x4xui32", [],
       """%s, %r = stablehlo.rng_bit_generator %a, algorithm = THREE_FRY
              : (<2xui64>) -> (<2xui64>, <3x4xui32>)""")

EVERYONE = """replica_groups = dense<[[0, 1, 2]]> : <1x3xi64>, use_global_device_ids,
    channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>"""
for op, result, how, operation, more in [
    ("AllReduce", "6xf32", [combiner("Maximum")], '"stablehlo.all_reduce"(%s)' + region("maximum"),
     ""),
    ("ReduceScatter", "2xf32", [combiner("Add")], '"stablehlo.reduce_scatter"(%s)' + region("add"),
     ", scatter_dimension = 0 : i64"),
    ("AllGather", "18xf32", [], '"stablehlo.all_gather"(%s)', ", all_gather_dim = 0 : i64"),
]:
    single(op, ["6xf32"], result, how,
           f"""%id = stablehlo.replica_id : <ui32>
               %n = stablehlo.constant dense<3> : <ui32>
               %true = stablehlo.compare LE, %id, %n, UNSIGNED : (<ui32>, <ui32>) -> <i1>
               %other = stablehlo.convert %id : (<ui32>) -> <f32>
               %unused = stablehlo.broadcast_in_dim %other, dims = [] : (<f32>) -> <6xf32>
               %s = stablehlo.select %true, %a, %unused : <i1>, <6xf32>
               %r = {operation} {{{EVERYONE}{more}}} : TYPES""", replicas=3)
# fmt: on


def constant(element, bits, literal):
    program = Program()
    value = program.add("Constant", f"2x{element}", bits=bits)
    program.add("Concatenate", f"4x{element}", [value, value], [[0]])
    body = f"""%c = stablehlo.constant dense<{literal}> : <{element}>
        %s = stablehlo.broadcast_in_dim %c, dims = [] : (<{element}>) -> <2x{element}>
        %r = stablehlo.concatenate %s, %s, dim = 0
            : (<2x{element}>, <2x{element}>) -> <4x{element}>"""
    CASES[f"Constant-{element}-{literal}"] = program, function("", body, [("%r", f"<4x{element}>")])


constant("i1", 0, "false")
constant("i1", 1, "true")
constant("i8", 0x80, -128)
constant("i16", 0xFFFE, -2)
constant("i32", 0x01020304, 16909060)
constant("i64", 2**63, -(2**63))
constant("ui8", 255, 255)
constant("ui16", 258, 258)
constant("ui32", 2**32 - 2, 2**32 - 2)
constant("ui64", 2**64 - 2, 2**64 - 2)
constant("f16", 0x3E00, 1.5)
constant("bf16", 0xBFC0, -1.5)
constant("f32", 0x80000000, -0.0)
constant("f64", 0x3FB999999999999A, 0.1)


def numbers_and_donations():
    program = Program()
    rate, step = program.add("Number", "f32"), program.add("Number", "i64")
    fill = program.add("Number", "3xf32")
    x, y, count = program.buffer("3xf32"), program.buffer("f32"), program.buffer("i64")
    pairs = [(count, step), (x, fill), (y, rate)]
    program.outputs = [program.add("Add", a.tensor, [a, b]) for a, b in pairs]
    program.donations = {x: 1, count: 0}
    parameters = """%x: <3xf32> {tf.aliasing_output = 1 : i32}, %y: <f32>,
        %count: <i64> {tf.aliasing_output = 0 : i32}, %floats: <2xf32>, %longs: <1xi64>"""
    body = """%0 = stablehlo.slice %floats [0:1] : (<2xf32>) -> <1xf32>
        %rate = stablehlo.reshape %0 : (<1xf32>) -> <f32>
        %1 = stablehlo.slice %floats [1:2] : (<2xf32>) -> <1xf32>
        %2 = stablehlo.reshape %1 : (<1xf32>) -> <f32>
        %fill = stablehlo.broadcast_in_dim %2, dims = [] : (<f32>) -> <3xf32>
        %3 = stablehlo.slice %longs [0:1] : (<1xi64>) -> <1xi64>
        %step = stablehlo.reshape %3 : (<1xi64>) -> <i64>
        %a = stablehlo.add %count, %step : <i64>
        %b = stablehlo.add %x, %fill : <3xf32>
        %c = stablehlo.add %y, %rate : <f32>"""
    results = [("%a", "<i64>"), ("%b", "<3xf32>"), ("%c", "<f32>")]
    return program, function(parameters, body, results)


def integers_of_every_length():
    program = Program()
    sizes = [2**bits + offset for bits in range(6, 63, 7) for offset in (-1, 0)]
    program.outputs = [program.add("Iota", f"{size}xi8", [], [[0]]) for size in sizes]
    body = "\n".join(f"%{size} = stablehlo.iota dim = 0 : <{size}xi8>" for size in sizes)
    return program, function("", body, [(f"%{size}", f"<{size}xi8>") for size in sizes])


def long_chain():
    """The numbers of its values, types and attributes take up to three bytes."""
    length = 17_000
    program = Program()
    value = program.buffer(f"{length}xf32")
    lines = []
    for size in range(length - 1, 0, -1):
        value = program.add("Slice", f"{size}xf32", [value], [[0], [size], [1]])
        lines.append(
            f"%{size} = stablehlo.slice %{size + 1} [0:{size}] : (<{size + 1}xf32>) -> <{size}xf32>"
        )
    return program, function(f"%{length}: <{length}xf32>", "\n".join(lines), [("%1", "<1xf32>")])


CASES["numbers-and-donations"] = numbers_and_donations()
TOO_LARGE_TO_RUN = {"integers": integers_of_every_length(), "long-chain": long_chain()}
