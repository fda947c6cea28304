"""One real agent grows a tree of experts, and then answers for all of it."""

import pytest

from barnraise.routed import RoutedModel
from tests.e2e.processes import wait_for
from tests.e2e.splitting import caller_for, grant_credit, running
from tests.experts.subjects import BARNS, GENES, SUMS, text_on
from tests.samples import TINY_MODEL, write_recipe

pytestmark = pytest.mark.long


def test_one_agent_answers_for_a_tree_as_its_export_does(site, tmp_path):
    client = site.client()
    site.agent(site.link("host", direct=True))

    def trained(subject, **model):
        options = {"method": {"lease_steps": 50}, "trust": {"audits": False}}
        data = {"files": [f"{subject}.txt"]}
        recipe = write_recipe(tmp_path / subject, steps=100, model=model, data=data, **options)
        recipe.with_name(f"{subject}.txt").write_text(text_on(subject))
        run, _ = running(site, client, recipe)
        wait_for(lambda: client.run(run).state == "finished", f"the run on {subject}")
        return run

    base = trained("barns", config=TINY_MODEL | {"max_position_embeddings": 128})
    (tree := client.tree(base)).publish()
    runs = {name: trained(name, pretrained=f"tree:{base}", lora=True) for name in ("sums", "genes")}
    for subject, run in runs.items():
        tree.admit(tree.attach(run, subject).id)
    tree.export(tmp_path / "tree")
    exported, caller = RoutedModel(tmp_path / "tree"), caller_for(site, "ada")
    grant_credit(site, "ada", 100_000)
    tree.serve()
    wait_for(
        lambda: not any(client.service(run).waiting_for for run in runs.values()), "cached_experts"
    )

    for prompt in (SUMS, GENES, BARNS, SUMS):
        asked = {"model": f"tree:{base}", "prompt": prompt, "temperature": 0, "max_tokens": 30}
        answer = caller.completions.create(**asked)
        assert answer.experts == exported.route(prompt)
        assert answer.choices[0].text.strip() == exported.generate(prompt, 30).strip()
    assert len(site.rows("select distinct run_id from serving_answer")) == 3
