"""What plain transformers, of whichever version is on the path, makes of exported folders.

It is a script that imports nothing of Barnraise's. It reads a list of tasks as JSON, and prints
one of results.
"""

import json
import sys

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer


def loaded(kind, folder, **options):
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


@torch.no_grad()
def result_of(folder, turns=None, tools=None, pixels=None, tokens=40, dtype="float32"):
    if pixels:
        model = loaded(AutoModelForImageClassification, folder)
        return {"logits": model(pixel_values=torch.tensor([pixels])).logits[0].tolist()}
    model = loaded(AutoModelForCausalLM, folder, dtype=dtype)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    asked = tokenizer.apply_chat_template(
        turns, tools=tools, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    prompt = asked["input_ids"][0].tolist()
    written = model.generate(**asked, max_new_tokens=tokens, do_sample=False)[0, len(prompt) :]
    return {
        "version": transformers.__version__,
        "prompt": prompt,
        "chances": model(**asked).logits[0, -1].float().log_softmax(0).tolist(),
        "answer": tokenizer.decode(written, skip_special_tokens=True).strip(),
        "stopped": len(written) < tokens,
    }


if __name__ == "__main__":
    print(json.dumps([result_of(**task) for task in json.load(sys.stdin)]))
