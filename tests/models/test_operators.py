from collections import Counter

import onnx

from pytest_tvm.models.operators import FAMILIES, OPERATORS

SCHEMAS = onnx.defs.get_all_schemas_with_history()


def test_every_operator_that_onnx_knows_is_in_exactly_one_family():
    listed = Counter(name for family in FAMILIES for name in family.OPERATORS)
    assert listed == Counter({schema.name for schema in SCHEMAS})


def test_each_role_is_for_an_input_that_the_operator_has():
    for name, operator in OPERATORS.items():
        most = max(schema.max_input for schema in SCHEMAS if schema.name == name)
        assert all(position < most for position in operator.roles), name


def test_whatever_takes_a_seed_is_random():
    seeded = {schema.name for schema in SCHEMAS if "seed" in schema.attributes}
    assert seeded == {name for name, operator in OPERATORS.items() if operator.is_random}


def test_whatever_holds_a_graph_may_round():
    graph = onnx.defs.OpSchema.AttrType.GRAPH
    holders = {s.name for s in SCHEMAS if any(a.type == graph for a in s.attributes.values())}
    assert {OPERATORS[name].rounding.name for name in holders} == {"NONLINEAR"}
