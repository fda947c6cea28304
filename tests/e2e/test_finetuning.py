"""From a spreadsheet and someone's model to a better one, in Chromium and with two real agents."""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests import bases
from tests.e2e.browsing import open_page, press, sign_in
from tests.e2e.processes import barnraise
from tests.samples import questions

pytestmark = pytest.mark.long

PLAIN_USE = """
import sys, torch
from huggingface_hub import snapshot_download
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("ada/who")
turns = [{"role": "user", "content": sys.argv[2]}]
asked = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
base = AutoModelForCausalLM.from_pretrained(sys.argv[1])
adapted = PeftModel.from_pretrained(base, "ada/who", subfolder="adapter")
for model in (AutoModelForCausalLM.from_pretrained("ada/who"), adapted):
    tokens = model.generate(**asked, max_new_tokens=300)[0, asked.input_ids.shape[1] :]
    print(repr(tokenizer.decode(tokens, skip_special_tokens=True).strip()))
print(snapshot_download("ada/who"))
"""
QUESTION = "Who mends the red gate? The smith?"


def test_from_a_csv_to_an_answer_in_the_playground(site, browser, tmp_path):
    for name in ("bo", "cy"):
        site.agent(site.link(name))
    site.account("ada", admin=True)
    base = bases.save_language_model(tmp_path / "base", steps=60)
    page, errors = open_page(browser, site), []
    page.on("pageerror", lambda error: errors.append(error))
    sign_in(page, "ada")
    press(page, "New project", "link")
    page.get_by_label("Name").fill("Who")
    press(page, "Open the project")

    upload(page, write_table(tmp_path / "who.csv"), base)
    pick_columns(page)
    prepare_and_start(page)
    expect(page.locator("#run-bar")).to_contain_text("Finished")
    expect(page.locator("#run-devices tbody tr")).to_have_count(2)
    (before,), *_, (after,) = site.rows("select held_out_loss from runs_version where checkpoint")
    assert after < before / 2

    press(page, "Try and download", "link")
    page.get_by_label("Prompt", exact=True).fill(QUESTION)
    press(page, "Ask")
    expect(page.locator("[data-answer]")).to_contain_text("Yes")
    answer = page.locator("[data-answer]").inner_text().strip()
    assert errors == []

    environment = os.environ | {"HF_ENDPOINT": site.url, "HF_HOME": str(tmp_path / "hf")}
    command = [sys.executable, "-c", PLAIN_USE, base, QUESTION]
    used = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert used.returncode == 0, used.stderr
    merged, adapted, snapshot = used.stdout.splitlines()
    assert merged == adapted == repr(answer)
    assert "The run's history shows" in barnraise("verify", snapshot).stdout
    tampering_is_found(site, tmp_path / "copy")


def write_table(path):
    """As a German Excel saves it, with columns whose names say nothing."""
    with path.open("w", newline="", encoding="utf-16") as file:
        csv.writer(file, delimiter=";").writerows([("Links", "Rechts"), *questions(300)])
    return path


def upload(page, table, model):
    page.get_by_label("Add files", exact=True).set_input_files(table)
    page.get_by_label("Or a folder").set_input_files(model)
    press(page, "Upload")
    expect(page.locator("#files").get_by_role("row")).to_have_count(3)


def pick_columns(page):
    press(page, "who.csv", "link")
    expect(page.get_by_text("Which columns should the model learn from?")).to_be_visible()
    page.get_by_label("Prompt", exact=True).select_option("Links")
    page.get_by_label("Answer", exact=True).select_option("Rechts")
    press(page, "Save")
    expect(page.get_by_text(f"User: {questions()[0][0]}")).to_be_visible()
    page.goto("/projects/ada/who/")


def prepare_and_start(page):
    press(page, "Start a run", "link")
    expect(page.get_by_label("Pretrained model", exact=True)).to_have_value("base.zip")
    page.get_by_text("Advanced settings").click()
    page.get_by_label("Tokens", exact=True).fill("30000")
    page.get_by_label("Batch", exact=True).fill("4")
    page.get_by_label("anyone can read its training data").check()
    press(page, "Prepare the run")
    expect(page.locator("mark").first).to_have_text(f"{questions()[0][1]}<|end|>")
    expect(page.get_by_text("the 2 devices online now")).to_be_visible()
    press(page, "Start the run")


def tampering_is_found(site, folder):
    barnraise("export", f"{site.url}/runs/1/", folder)
    shutil.copy(folder / "adapter" / "adapter_config.json", folder)
    assert "not in the manifest" in barnraise("verify", folder, check=False).stderr
    (folder / "adapter_config.json").unlink()
    (folder / "config.json").write_text("{}")
    assert "config.json is not the file" in barnraise("verify", folder, check=False).stderr
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"]["config.json"] = hashlib.sha256(b"{}").hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "not with the history" in barnraise("verify", folder, check=False).stderr
