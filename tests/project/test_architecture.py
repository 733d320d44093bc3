import ast

from helpers import ROOT

STAGES = [
    "_order",
    "_sources",
    "images",
    "_placement",
    "_transfer",
    "transforms",
    "_dataloader",
]


def imports():
    for path in sorted((ROOT / "eqloader").rglob("*.py")):
        module = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = [
                    *module[: -node.level],
                    *filter(None, (node.module or "").split(".")),
                ]
                yield from ((module, (*base, alias.name)) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (
                    (module, tuple(alias.name.split("."))) for alias in node.names
                )


def test_imports_point_left():
    crossings = {
        (STAGES.index(module[1]), STAGES.index(target[1]))
        for module, target in imports()
        if target[0] == "eqloader" and module[1] in STAGES and target[1] in STAGES
    }
    assert (1, 0) in crossings and all(origin >= target for origin, target in crossings)


def test_dali_stays_in_its_modules_and_nothing_private_is_used():
    users = {module[-1] for module, target in imports() if target[0] == "nvidia"}
    assert users == {"dali_pipelines", "dali_graph"}
    outside = [target for _, target in imports() if target[0] != "eqloader"]
    assert not [target for target in outside if any(p.startswith("_") for p in target)]
