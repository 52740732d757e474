"""Holds the rules for ONNX Runtime's own operators to its schemas, and prints what they do not know.

Usage: runtime_schemas.py CUT_MODELS. ctest runs it. It fails if a rule names something that its operator lacks, or if
an operator that optimisers and quantisers write has no rule.
"""

import subprocess
import sys

from onnxruntime.capi._pybind_state import get_all_operator_schema

DOMAIN = "com.microsoft"
MANY = 40
DEPLOYED = """Attention BiasGelu BiasSoftmax CDist DynamicQuantizeLSTM DynamicQuantizeMatMul EmbedLayerNormalization
FastGelu FusedConv FusedGemm FusedMatMul GatherBlockQuantized GroupQueryAttention MatMulBnb4 MatMulIntegerToFloat
MatMulNBits MoE MultiHeadAttention QAttention QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat
QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere QMoE
RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization"""


def main(program):
    listing = subprocess.run([program, "--rules", DOMAIN], stdout=subprocess.PIPE, text=True, check=True).stdout
    rules = {op: fields for op, *fields in map(str.split, listing.splitlines())}
    schemas = {schema.name: schema for schema in get_all_operator_schema() if schema.domain == DOMAIN}
    faults = [f"{op} has no rule" for op in DEPLOYED.split() if op not in rules]
    faults += [f"{op} has no schema" for op in rules if op not in schemas]
    for op in sorted(rules.keys() & schemas.keys()):
        (inputs, outputs, *attributes), schema = rules[op], schemas[op]
        unknown = sorted(set(schema.attributes) - set(attributes))
        for count, most, listed in (
            (inputs, schema.max_input, schema.inputs),
            (outputs, schema.max_output, schema.outputs),
        ):
            faults += [f"{op} has fewer than {count} inputs or outputs"] * (min(int(count), MANY) > most)
            unknown += [one.name for one in listed[int(count) :]]
        faults += [f"{op} has no attribute {name}" for name in attributes if name not in schema.attributes]
        if unknown:
            print(f"{op} is opaque with any of: {', '.join(unknown)}")
    print(f"Always opaque: {', '.join(sorted(schemas.keys() - rules.keys()))}")
    print(*faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
