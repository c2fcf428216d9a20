import re

from tests.commands import ROOT


def test_the_documented_variant_learns_its_image():
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert names["scores"]["auc"] > 0.95
    assert names["scores"]["f1"] > names["scores"]["f1_all_forged"] + 0.2
