"""What a CI service reads: the log and JUnit's XML."""

from xml.etree import ElementTree

from harness_kit import RELU, UNSUPPORTED


def test_a_failure_is_printed_once(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.add("celu.onnx", UNSUPPORTED)
    (project.zoo / "broken.onnx").write_bytes(b"<html>")
    result = project.run("--tvm-reduce=0", "--tvm-findings=1", "--junitxml=junit.xml")
    assert sum(line.startswith("rerun:") for line in result.outlines) == 2
    result.stdout.fnmatch_lines(["FAILED zoo/celu.onnx::* unsupported: *Celu*"])
    assert "rerun:" in ElementTree.parse("junit.xml").find(".//failure").text


def test_junit_has_only_the_last_attempt_of_a_case(project):
    project.add("a.onnx", RELU)
    project.pytester.makeconftest("""
        verdicts = iter([False])
        def pytest_tvm_compare():
            return next(verdicts, True)
    """)
    project.run("--reruns=1", "--junitxml=junit.xml", "--tvm-reduce=0")
    [case] = project.cases().values()
    assert case["failed_attempts"]
    properties = ElementTree.parse("junit.xml").findall(".//testcase")[-1].iter("property")
    assert [(p.get("name"), p.get("value")) for p in properties] == [("tvm_status", "passed")]
