"""The table of stock passes, and the lists and graphs that are drawn from it."""

import collections

import onnx
import pytest
from harness_kit import TESTS

from pytest_tvm.core.jobs import ConvertedOperators
from pytest_tvm.core.stock.chains import Link
from pytest_tvm.core.stock.lists import completed, draw_passes, parse_passes
from pytest_tvm.core.stock.table import ADDED_PASS, LEFT_OUT, STOCK_PASSES
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.generating import generate_for_passes
from pytest_tvm.models.validity import flaw_in

DRAWN = {name for name, row in STOCK_PASSES.items() if row.chains}
TRIVIAL = "(float[2] x) => (float[2] y) { y = Neg (x) }"


@pytest.fixture(scope="module")
def converted(worker):
    return worker.run(ConvertedOperators(), TESTS, print).answer()


def test_the_table_knows_each_pass_of_the_installed_tvm(lab):
    """If this fails on a new TVM, read the new pass's docs, and give it a row or a reason."""
    [names] = lab.check(TRIVIAL, pipeline="faulty_passes:lists_the_stock_passes").passes
    installed = set(names.split())
    assert installed - STOCK_PASSES.keys() - LEFT_OUT.keys() == set()
    assert STOCK_PASSES.keys() - installed == STOCK_PASSES.keys() & LEFT_OUT.keys() == set()


def test_each_row_runs_with_its_arguments(lab):
    verdict = lab.check(TRIVIAL, pipeline="+".join(STOCK_PASSES))
    assert (verdict.status, list(verdict.passes)) == ("passed", list(STOCK_PASSES))


def test_a_row_names_only_what_exists_and_comes_earlier():
    for row in STOCK_PASSES.values():
        for earlier in (*row.needs, *row.follows):
            assert max(STOCK_PASSES[earlier].phases) < min(row.phases)
        links = [link for chain in row.chains for link in chain if isinstance(link, Link)]
        assert all(onnx.defs.has(op) for link in links for op in link.operators.split())


def test_the_docs_name_each_pass():
    page = (TESTS.parent / "docs" / "passes.md").read_text(encoding="utf-8")
    assert [name for name in STOCK_PASSES if f"`{name}`" not in page] == []


def test_a_list_gets_what_its_passes_need():
    fusion = ("LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR")
    assert parse_passes("FuseTIR") == parse_passes("LegalizeOps+FuseOps+FuseTIR") == fusion
    assert parse_passes("FoldConstant+Normalize+FoldConstant").count("FoldConstant") == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ConvertLayout+foldconstant", "Did you mean 'FoldConstant'"),
        ("FoldConstant+", "not ''"),
        ("Gradient", "it changes what the model computes"),
        ("FoldConstant();import os", "a pipeline is default"),
    ],
)
def test_another_name_is_refused_with_the_reason(text, said):
    with pytest.raises(ValueError, match=said):
        parse_passes(text)


def test_the_added_pass_waits_for_those_that_look_for_whole_operators():
    def order(pipeline, **settings):
        return [name for name, _ in Toolchain(pipeline, **settings).steps.passes]

    named = ["FoldBatchnormToConv2D", "LegalizeOps"]
    assert order("+".join(named)) == [named[0], ADDED_PASS, named[1]]
    assert order("+".join(named), is_bare=True) == named
    assert order(f"{ADDED_PASS}+FoldConstant") == [ADDED_PASS, "FoldConstant"]


def test_a_drawn_list_follows_from_the_seed_and_the_case():
    lists = [draw_passes(0, str(case)) for case in range(50)]
    assert lists == [draw_passes(0, str(case)) for case in range(50)]
    assert len({*lists, draw_passes(1, "0")}) == 51
    assert all(completed(each) == each for each in lists)
    assert {name for each in lists for name in each} == DRAWN - {"ToMixedPrecision"}
    assert all(lead in draw_passes(0, "case", lead) for lead in DRAWN)


def test_each_chain_gives_a_valid_graph(converted):
    turns = {name: max(len(STOCK_PASSES[name].chains), 2) for name in DRAWN}
    graphs = [generate_for_passes(0, number, converted) for number in range(sum(turns.values()))]
    assert collections.Counter(each.lead for each in graphs) == turns
    assert not any(flaw_in(each.model) for each in graphs)
    assert generate_for_passes(0, 3, converted).model == graphs[3].model


@pytest.mark.parametrize("op", ["Resize", "If"])
def test_a_wanted_operator_is_in_each_graph(converted, op):
    for number in range(3):
        graph = generate_for_passes(0, number, converted, [op]).model.graph
        assert op in [node.op_type for node in graph.node]
